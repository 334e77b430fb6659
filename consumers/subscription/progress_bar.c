#include "consumers/subscription/progress_bar.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/commands/client.h"
#include "runtime/commands/progress.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"

enum { BAR_WIDTH = 20, DEFAULT_COLUMNS = 80, PERIOD_US = 200000 };

#define CLEAR_LINE "\r\x1b[K"

static void put_bar(struct buffer *line, const cJSON *backfill) {
    int64_t estimate = json_get_integer(backfill, "estimated_rows");
    int64_t filled = estimate ? BAR_WIDTH * json_get_integer(backfill, "rows") / estimate : 0;
    buffer_put_byte(line, '[');
    for (int64_t i = 0; i < BAR_WIDTH; i++)
        buffer_put_byte(line, i < filled ? '#' : '-');
    buffer_put_text(line, "] ");
}

static void draw(const cJSON *status) {
    const cJSON *backfill = json_get(status, "backfill");
    const char *error = json_get_text(status, "error");
    struct buffer text = {0}, line = {0};
    put_bar(&text, backfill);
    if (error)
        buffer_put_text(&text, error);
    else if (strcmp(json_get_text(status, "snapshot"), "due") == 0)
        buffer_printf(&text, "%lld changes come first",
                      (long long)json_get_integer(json_get(status, "lag"), "events"));
    else
        progress_put_rows(&text, backfill);

    /* The line must fit the terminal's width, because one that wrapped could not be redrawn in
     * place. */
    struct winsize window = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
    size_t most = (size_t)(window.ws_col ? window.ws_col : DEFAULT_COLUMNS) - 1;
    buffer_put_text(&line, CLEAR_LINE);
    log_put_printable(&line, (struct slice){text.data, text.size < most ? text.size : most});
    command_print(buffer_slice(&line));
    buffer_free(&text);
    buffer_free(&line);
}

static struct error *check_active(const cJSON *status) {
    const char *state = json_get_text(status, "state"), *error = json_get_text(status, "error");
    if (strcmp(state, "active") == 0)
        return NULL;
    return error_new(ERROR_CONFLICT, "%s is %s, and its backfill waits%s%s",
                     json_get_text(status, "id"), state, error ? ": " : "", error ? error : "");
}

static struct error *look(const struct invocation *call, bool *has_ended) {
    struct buffer text = {0};
    cJSON *status = NULL;
    struct error *error = control_ask(call->manifest, "subscription show", call->params, &text);
    if (!error && text.size)
        error = json_parse(buffer_slice(&text), &status);
    *has_ended = !json_get_text(status, "snapshot");
    if (!*has_ended)
        error = check_active(status);
    if (!error && !*has_ended && json_get_flag(call->params, "terminal"))
        draw(status);
    cJSON_Delete(status);
    buffer_free(&text);
    return error;
}

struct error *progress_bar_follow(const struct invocation *call) {
    struct error *error;
    for (bool has_ended = false; !(error = look(call, &has_ended)) && !has_ended;)
        usleep(PERIOD_US);
    if (json_get_flag(call->params, "terminal"))
        command_print(slice_of(CLEAR_LINE));
    return error;
}
