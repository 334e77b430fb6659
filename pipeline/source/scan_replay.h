/* The rows of one range, and how the journal's events bring them up to date.
 *
 * Replay starts at the low watermark, so the read may already reflect some of the events. Applying
 * one of those again does no harm, because all later events are applied after it. No row is ever
 * added to the range: a row that the read lacks has reached the subscription as a change. */
#pragma once

#include "pipeline/event/event.h"

/* The columns by which changes are matched with rows. */
struct row_key {
    bool *columns; /* for each, up to the last of them */
    size_t count;
};

void row_key_init(struct row_key *key, const struct relation *relation);
void row_key_free(struct row_key *key);
/* Appends the row's key. False if the row lacks part of it. A key that holds a NULL tells no rows
 * apart, so the whole row stands for it. */
bool row_key_put(const struct row_key *key, struct slice row, struct buffer *out);

/* A zeroed one is empty. */
struct range_rows {
    struct buffer bytes; /* each row after its size */
    size_t count;
    bool keys_repeat; /* as in `struct scan_read` */

    size_t taken;
    size_t offset;
    struct range_entry *entries; /* one for each row, from the first event on */
    /* An open-addressed index of `entries`; a slot holds an entry's number plus 1. It is not a
     * struct map, since keys may repeat here, and a map would copy each key, which can take more
     * memory than the rows do. */
    uint32_t *slots;
    size_t slot_mask;
    struct buffer keys[3];
};

void range_rows_add(struct range_rows *rows, struct slice row, bool is_spent);
/* Applies a change. False if it cannot be matched with its row, so that the range is of no use. */
bool range_rows_apply(struct range_rows *rows, const struct row_key *key,
                      const struct event *change);

enum row_state {
    ROW_READ,    /* it is as it was read */
    ROW_CHANGED, /* it has values from the journal */
    ROW_GONE,
    ROW_UNCERTAIN, /* it may have been changed, and has to be read again */
};

/* The next row, valid until the next change. */
enum row_state range_rows_take(struct range_rows *rows, struct slice *row);
void range_rows_free(struct range_rows *rows);
