/* Lists of JSON objects as aligned tables, for people. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/entry/config.h"

enum table_format { TABLE_PLAIN, TABLE_BYTES, TABLE_MILLISECONDS };

struct table_column {
    const char *heading;
    const char *path; /* a field, or one below another: "lag.events" */
    enum table_format format;
};

/* `columns` ends with a NULL heading. A column that no row has a value for is left out, and control
 * characters are spelled out. */
void table_write(struct buffer *out, const struct table_column *columns, const cJSON *rows);

/* "1.5 MiB", and "3m 20s". */
void table_put_bytes(struct buffer *out, double bytes);
void table_put_duration(struct buffer *out, double ms);
