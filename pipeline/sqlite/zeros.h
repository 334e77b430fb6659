/* The rows in which triggers last reported a BLOB of zeros, which the application may fill in at
 * any later time (triggers/blobs.h). The journal's note keeps them, so that they outlast the host.
 */
#pragma once

#include "data/value/relation.h"
#include "runtime/json/tree.h"

struct zeroed_row {
    uint64_t table_id;
    uint32_t column_id;
    struct buffer key; /* its values, in the table's order */
    /* The end of the outbox when it was found to hold other bytes, or 0. A change before that end
     * may yet explain them. */
    int64_t filled_at;
};

enum { MOST_ZEROED_ROWS = 100 };

/* A zeroed one is empty. The oldest row comes first, and makes way when the list is full. */
struct zeroed_rows {
    struct zeroed_row items[MOST_ZEROED_ROWS];
    size_t count;
    struct buffer key;
};

/* Stops watching a row, because a change has reported its new values. */
void zeroed_rows_forget(struct zeroed_rows *rows, const struct relation *table, struct slice row);
void zeroed_rows_add(struct zeroed_rows *rows, const struct relation *table, struct slice row,
                     const struct column *column);
void zeroed_rows_remove(struct zeroed_rows *rows, size_t index);

/* As a JSON list, which may be NULL for reading. */
void zeroed_rows_write(const struct zeroed_rows *rows, struct json_writer *json);
void zeroed_rows_read(struct zeroed_rows *rows, const cJSON *list);
void zeroed_rows_free(struct zeroed_rows *rows);
