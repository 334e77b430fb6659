#include "runtime/script/output.h"

#include <errno.h>
#include <lauxlib.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "runtime/base/file.h"

enum { FLUSH_SIZE = 64 << 10 };

static struct buffer lines;
static int failure;

void output_flush(void) {
    if (lines.size == 0)
        return;
    (void)fflush(stdout);
    if (!failure && !file_write_all(STDOUT_FILENO, buffer_slice(&lines)))
        failure = errno;
    buffer_clear(&lines);
}

struct error *output_settle(void) {
    static bool shutting_down;
    output_flush();
    if (!failure)
        return NULL;
    errno = failure;
    struct error *error = error_from_errno("cannot write to stdout");
    if (failure == EPIPE || failure == ECONNRESET) {
        if (!shutting_down)
            (void)raise(SIGTERM);
        shutting_down = true;
        error_with_code(error, OUTPUT_CLOSED);
    }
    failure = 0;
    return error;
}

int output_print(lua_State *L) {
    int count = lua_gettop(L);
    /* Whatever can raise comes first, so that no half line is left behind. */
    for (int i = 1; i <= count; i++) {
        if (lua_type(L, i) != LUA_TSTRING) {
            luaL_tolstring(L, i, NULL);
            lua_replace(L, i);
        }
    }
    for (int i = 1; i <= count; i++) {
        size_t size;
        const char *text = lua_tolstring(L, i, &size);
        if (i > 1)
            buffer_put_byte(&lines, '\t');
        buffer_put(&lines, text, size);
        if (size >= FLUSH_SIZE && i < count)
            output_flush();
    }
    buffer_put_byte(&lines, '\n');
    if (lines.size >= FLUSH_SIZE)
        output_flush();
    return 0;
}
