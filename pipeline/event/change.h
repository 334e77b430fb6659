/* A change as users see it: the same fields as JSON, here, and as a Lua table, in change_lua.h.
 * It serves the ops up to OP_SCHEMA, and OP_MESSAGE. */
#pragma once

#include "pipeline/event/cursor.h"
#include "runtime/base/map.h"

/* Where changes come from. */
struct origin {
    const char *source_id;
    uint64_t generation;
    uint32_t journal;
    bool has_lsn; /* positions, but for 0, are Postgres LSNs */
};

enum { POSITION_TEXT_SIZE = 40 };

/* "0/16B3748". Writes the text and a NUL to `text`, and returns the text. */
struct slice lsn_format(char text[POSITION_TEXT_SIZE], uint64_t lsn);
/* A change's `transaction`: text that no other transaction of the source has. */
struct slice transaction_format(char text[POSITION_TEXT_SIZE], uint32_t journal,
                                const struct event *event);

void change_write_json(struct json_writer *json, const struct origin *origin,
                       const struct event *event);

/* How much a change's JSON says of its table's columns. */
enum columns_form {
    COLUMNS_FULL,
    COLUMNS_BRIEF, /* only `name`, `type`, `masked` and `identity` */
    COLUMNS_NONE,
};

/* Writes many changes of one origin faster than change_write_json does, by keeping the text that
 * the changes of a table share. Zero it and set the first two fields. */
struct change_writer {
    const struct origin *origin;
    enum columns_form columns;
    struct map_cache tables; /* that text, by the relation's serial */
};

void change_writer_put(struct change_writer *writer, struct json_writer *json,
                       const struct event *event);
void change_writer_free(struct change_writer *writer);

/* A change's `ends_transaction`. Each row of a snapshot counts as a transaction of its own. */
static inline bool change_ends_transaction(const struct event *event) {
    return event->ends_transaction || event->in_snapshot;
}

/* A change's `lsn`: its own, or else its transaction's. */
static inline uint64_t change_lsn(const struct event *event) {
    return event->lsn ? event->lsn : event->transaction.position;
}
