/* A change as a line for people:
 *
 *     10:00:00.500 update   public.users  id=1 name="Ada" → "Grace" */
#include "data/value/value_json.h"
#include "pipeline/commands/commands.h"
#include "pipeline/event/message.h"
#include "pipeline/event/table_change.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum { LONGEST_VALUE = 120, DATE_SIZE = sizeof "2024-02-03T" - 1 };

struct line {
    struct buffer *out;
    bool color;
};

#define DIM "2"
#define BOLD "1"

static void put_styled(const struct line *line, const char *style, struct slice text) {
    if (line->color)
        buffer_printf(line->out, "\033[%sm", style);
    log_put_printable(line->out, text);
    if (line->color)
        buffer_put_text(line->out, "\033[0m");
}

static void put_value(const struct line *line, struct slice encoded) {
    struct bytes in = bytes_of(encoded);
    struct buffer text = {0};
    value_write_json(&(struct json_writer){.out = &text}, value_read(&in));
    if (text.size > LONGEST_VALUE) {
        text.size = LONGEST_VALUE;
        while ((text.data[text.size] & 0xc0) == 0x80)
            text.size--;
        buffer_put_text(&text, "…");
    }
    log_put_printable(line->out, buffer_slice(&text));
    buffer_free(&text);
}

static void put_columns(const struct line *line, const struct event *event) {
    struct bytes before = bytes_of(event->before);
    struct bytes after = bytes_of(event->after);
    for (size_t i = 0; i < event->relation->column_count; i++) {
        struct slice old = value_take(&before);
        struct slice new = value_take(&after);
        bool has_old = value_is_sent(value_tag_of(old));
        bool has_new = value_is_sent(value_tag_of(new));
        if (!has_old && !has_new)
            continue;
        buffer_put_byte(line->out, ' ');
        put_styled(line, DIM, slice_of(event->relation->columns[i].name));
        buffer_put_byte(line->out, '=');
        if (has_old && has_new && !slice_equal(old, new)) {
            put_value(line, old);
            put_styled(line, BOLD, slice_of(" → "));
        }
        put_value(line, has_new ? new : old);
    }
}

static void put_table_change(const struct line *line, const struct event *event) {
    struct table_change change = table_change_of(event);
    struct buffer text = {0};
    if (event->dropped)
        buffer_put_text(&text, change.uncaptured ? " no longer captured" : " dropped");
    else if (event->previous && strcmp(event->previous->name, event->relation->name) != 0)
        buffer_printf(&text, " renamed from %s", event->previous->name);
    for (size_t i = 0; !event->dropped && i < event->relation->column_count; i++)
        buffer_printf(&text, "%s%s %s", i ? ", " : " ", event->relation->columns[i].name,
                      event->relation->columns[i].type);
    if (change.rows != ROWS_SAME)
        buffer_printf(&text, "; rows %s: %.*s", rows_effect_name(change.rows),
                      (int)change.reason.size, change.reason.data);
    log_put_printable(line->out, buffer_slice(&text));
    buffer_free(&text);
}

void tail_put_readable(struct buffer *out, const struct event *event, bool color) {
    static const char *const styles[] = {
        [OP_INSERT] = "32",   [OP_UPDATE] = "33", [OP_DELETE] = "31",  [OP_TRUNCATE] = "1;31",
        [OP_SNAPSHOT] = "36", [OP_SCHEMA] = "35", [OP_MESSAGE] = "34",
    };
    const struct line line = {out, color};
    char time[CLOCK_TEXT_SIZE];
    put_styled(
        &line, DIM,
        slice_of(clock_format(time, event->transaction.time_us, CLOCK_MILLIS).data + DATE_SIZE));
    buffer_put_byte(out, ' ');
    put_styled(&line, styles[event->op], slice_of(op_name(event->op)));
    buffer_printf(out, "%*s", (int)(sizeof "snapshot" - strlen(op_name(event->op))), "");
    if (event->op == OP_MESSAGE) {
        put_styled(&line, BOLD, message_of(event).prefix);
        buffer_put_text(out, "  ");
        log_put_printable(out, message_of(event).content);
        return;
    }
    put_styled(&line, BOLD, slice_of(event->relation->name));
    buffer_put_byte(out, ' ');
    if (event->op == OP_SCHEMA)
        put_table_change(&line, event);
    else
        put_columns(&line, event);
}
