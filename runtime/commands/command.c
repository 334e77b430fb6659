#include "runtime/commands/command.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/file.h"
#include "runtime/log/log.h"

static void print_lines(const char *prefix, const char *text) {
    struct buffer out = {0};
    buffer_put_text(&out, prefix);
    while (*text) {
        size_t size = strcspn(text, "\n");
        for (; *text == '\t'; text++, size--)
            buffer_put_text(&out, "    ");
        log_put_printable(&out, (struct slice){text, size});
        buffer_put_byte(&out, '\n');
        text += size + (text[size] == '\n');
    }
    fputs(buffer_text(&out), stderr);
    buffer_free(&out);
}

int command_exit(struct error *error) {
    if (!error)
        return EXIT_SUCCESS;
    bool is_located = error_has_code(error, "BAD_MANIFEST");
    int code = is_located || error_has_code(error, "USAGE") ? EXIT_USAGE : EXIT_FAILURE;
    if (log_is_json())
        log_error(NULL, "%s", error->message);
    else
        print_lines(is_located ? "" : "moontail: ", error->message);
    error_free(error);
    return code;
}

int command_print(struct slice text) {
    bool written = text.size == 0 || fwrite(text.data, text.size, 1, stdout) == 1;
    if ((written && fflush(stdout) == 0) || file_reader_left(errno))
        return EXIT_SUCCESS;
    return command_exit(error_from_errno("cannot write the output"));
}

cJSON *command_split_list(const char *text) {
    cJSON *names = cJSON_CreateArray();
    while (*(text += strspn(text, ", "))) {
        size_t size = strcspn(text, ",");
        while (text[size - 1] == ' ')
            size--;
        char *name = text_copy_n(text, size);
        cJSON_AddItemToArray(names, cJSON_CreateString(name));
        free(name);
        text += size;
    }
    return names;
}

struct error *command_parse_since(const char *text, int64_t *wall_us) {
    int64_t age_us;
    if (clock_parse_duration(text, &age_us))
        *wall_us = clock_wall_us() - age_us;
    else if (!clock_parse(text, wall_us))
        return usage_error("--since takes a time such as 2024-02-03T10:00:00Z, or an age such as "
                           "15m, not %s",
                           text);
    return NULL;
}

struct error *command_confirm(const struct invocation *call, const char *format, ...) {
    if (json_get_flag(call->params, "yes"))
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    char *intent = text_vformat(format, arguments);
    va_end(arguments);
    print_lines("", intent);
    free(intent);
    if (!isatty(STDIN_FILENO))
        return usage_error("there is no terminal to ask on; add --yes to go on");
    fputs("Go on? [y/N] ", stderr);
    char answer[16] = "";
    if (fgets(answer, sizeof answer, stdin) &&
        (strcasecmp(answer, "y\n") == 0 || strcasecmp(answer, "yes\n") == 0))
        return NULL;
    return error_new(ERROR_CANCELED, "nothing was changed");
}
