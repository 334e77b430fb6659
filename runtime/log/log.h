/* The log: one line on stderr for each record, as text or JSON. Any thread may write. `entry` is
 * the id of the entry that speaks, or NULL for the host. */
#pragma once

#include "runtime/base/buffer.h"

enum log_level { LOG_DEBUG, LOG_INFO, LOG_WARN, LOG_ERROR };

/* Called before any other thread starts. */
void log_configure(enum log_level least, bool as_json);
bool log_enabled(enum log_level level);
bool log_is_json(void);

/* Spells out control characters, so that users' text cannot forge a line or drive a terminal. */
void log_put_printable(struct buffer *line, struct slice text);

/* `fields` is a JSON object, or empty. */
void log_record(enum log_level level, const char *entry, struct slice message, struct slice fields);
void log_write(enum log_level level, const char *entry, const char *format, ...) PRINTF_LIKE(3);

#define log_info(...) log_write(LOG_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_ERROR, __VA_ARGS__)
