#include "runtime/log/log.h"

#include <stdio.h>

#include "runtime/base/clock.h"
#include "runtime/json/writer.h"

static const char *const level_names[] = {"debug", "info", "warn", "error"};
static enum log_level least_level = LOG_INFO;
static bool json_format;

void log_configure(enum log_level least, bool as_json) {
    least_level = least;
    json_format = as_json;
}

bool log_enabled(enum log_level level) {
    return level >= least_level;
}

bool log_is_json(void) {
    return json_format;
}

void log_put_printable(struct buffer *line, struct slice text) {
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        if (byte == '\n')
            buffer_put_text(line, "\\n");
        else if (byte < ' ' || byte == 0x7f)
            buffer_printf(line, "\\x%02x", byte);
        else
            buffer_put_byte(line, byte);
    }
}

void log_record(enum log_level level, const char *entry, struct slice message,
                struct slice fields) {
    if (!log_enabled(level))
        return;
    char time[CLOCK_TEXT_SIZE];
    clock_format(time, clock_wall_us(), CLOCK_MILLIS);
    struct buffer line = {0};
    if (json_format) {
        struct json_writer json = {.out = &line};
        json_open(&json, '{');
        json_text_field(&json, "time", time);
        json_text_field(&json, "level", level_names[level]);
        if (entry)
            json_text_field(&json, "entry", entry);
        JSON_KEY(&json, "msg");
        json_string(&json, message);
        if (fields.size) {
            JSON_KEY(&json, "fields");
            json_raw(&json, fields);
        }
        json_close(&json, '}');
    } else {
        buffer_printf(&line, "%s %-5s %s%s", time, level_names[level], entry ? entry : "",
                      entry ? ": " : "");
        log_put_printable(&line, message);
        if (fields.size)
            buffer_put_byte(&line, ' ');
        log_put_printable(&line, fields);
    }
    buffer_put_byte(&line, '\n');
    (void)fwrite(line.data, 1, line.size, stderr);
    buffer_free(&line);
}

void log_write(enum log_level level, const char *entry, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = text_vformat(format, arguments);
    va_end(arguments);
    log_record(level, entry, slice_of(message), (struct slice){0});
    free(message);
}
