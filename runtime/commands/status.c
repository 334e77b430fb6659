#include <unistd.h>

#include "runtime/commands/builtin.h"
#include "runtime/commands/client.h"
#include "runtime/commands/progress.h"
#include "runtime/commands/table.h"
#include "runtime/entry/module.h"
#include "runtime/json/parser.h"
#include "runtime/log/log.h"

enum { SAMPLE_GAP_US = 500000 };

static const struct table_column entry_columns[] = {
    {"ENTRY", "id", TABLE_PLAIN},
    {"KIND", "kind", TABLE_PLAIN},
    {"STATE", "state", TABLE_PLAIN},
    {"EVENTS", "events", TABLE_PLAIN},
    {"LAG", "lag_bytes", TABLE_BYTES},
    {"JOURNAL", "journal_bytes", TABLE_BYTES},
    {"WAL HELD", "wal_held_bytes", TABLE_BYTES},
    {"RESTARTS", "restarts", TABLE_PLAIN},
    {"RETRY IN", "restart_in_ms", TABLE_MILLISECONDS},
    {0},
};

static void put_remark(struct buffer *out, const char *id, const char *label, const char *text) {
    if (!text)
        return;
    buffer_put_text(out, "  ");
    log_put_printable(out, slice_of(id ? id : ""));
    buffer_printf(out, ": %s", label);
    log_put_printable(out, slice_of(text));
    buffer_put_byte(out, '\n');
}

static void put_progress(void *out, const char *id, const char *line) {
    put_remark(out, id, "", line);
}

static void put_section(struct buffer *out, const struct table_column *columns, const cJSON *rows) {
    if (rows && rows->child)
        buffer_put_byte(out, '\n');
    table_write(out, columns, rows);
    CONFIG_EACH (row, rows) {
        const char *id = json_get_text(row, columns[0].path);
        put_remark(out, id, "error: ", json_get_text(row, "error"));
        put_remark(out, id, "waiting: ", json_get_text(row, "waiting"));
        CONFIG_EACH (warning, json_get(row, "warnings")) {
            put_remark(out, id, "warning: ", cJSON_GetStringValue(warning));
        }
    }
}

static int print_status(const cJSON *status, const cJSON *earlier) {
    struct buffer out = {0};
    buffer_printf(&out, "moontail %s, process %d, up ", json_get_text(status, "version"),
                  (int)json_get_integer(status, "pid"));
    table_put_duration(&out, (double)json_get_integer(status, "uptime_ms"));
    const cJSON *store = json_get(status, "store");
    if (store)
        buffer_printf(&out, ", %s", json_get_text(status, "role"));
    buffer_put_text(&out, json_get_flag(status, "ready") ? "\n" : ", not ready\n");
    if (!json_get(store, "epoch"))
        put_remark(&out, "state_url", "the leader is ", json_get_text(store, "leader"));
    put_remark(&out, "state_url", "error: ", json_get_text(store, "error"));
    put_section(&out, entry_columns, json_get(status, "entries"));
    progress_describe(status, earlier, put_progress, &out);
    for (const struct module *const *module = modules; *module; module++) {
        const struct status_section *section = (*module)->status;
        if (section)
            put_section(&out, section->columns, json_get(status, section->name));
    }
    int code = command_print(buffer_slice(&out));
    buffer_free(&out);
    return code;
}

static struct error *sample(const struct invocation *call, cJSON **status) {
    struct buffer text = {0};
    struct error *error = control_ask(call->manifest, "status", call->params, &text);
    if (!error)
        error = json_parse(buffer_slice(&text), status);
    buffer_free(&text);
    return error;
}

int status_main(const struct invocation *call) {
    if (json_get_flag(call->params, "json"))
        return command_exit(control_ask(call->manifest, "status", call->params, NULL));
    cJSON *status = NULL;
    cJSON *earlier = NULL;
    struct error *error = sample(call, &status);
    if (!error && json_get_flag(call->params, "terminal") && progress_is_behind(status)) {
        earlier = status;
        status = NULL;
        usleep(SAMPLE_GAP_US);
        error = sample(call, &status);
    }
    int code = error ? command_exit(error) : print_status(status, earlier);
    cJSON_Delete(status);
    cJSON_Delete(earlier);
    return code;
}
