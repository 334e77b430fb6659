/* table change = rows byte, flags byte, sized reason, sized where, sized bounds */
#include "pipeline/event/table_change.h"

enum { FLAG_UNCAPTURED = 1, FLAG_LOSSLESS = 2 };

const char *rows_effect_name(enum rows_effect rows) {
    static const char *const names[] = {"same", "added", "rewritten", "removed", "unknown"};
    return names[rows];
}

void table_change_encode(const struct table_change *change, struct buffer *out) {
    buffer_put_byte(out, (int)change->rows);
    buffer_put_byte(out, change->uncaptured * FLAG_UNCAPTURED | change->lossless * FLAG_LOSSLESS);
    bytes_put_sized(out, change->reason);
    bytes_put_sized(out, change->where);
    bytes_put_sized(out, change->bounds);
}

static bool ids_differ(uint64_t a, uint64_t b) {
    return a && b && a != b;
}

bool table_definition_differs(const struct relation *previous, const struct relation *relation) {
    if (!previous || strcmp(previous->name, relation->name) != 0 ||
        ids_differ(previous->table_id, relation->table_id) ||
        previous->column_count != relation->column_count)
        return true;
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *was = &previous->columns[i], *is = &relation->columns[i];
        if (strcmp(was->name, is->name) != 0 || !column_same_type(was, is) ||
            ids_differ(was->id, is->id) || was->key != is->key || was->not_null != is->not_null ||
            was->deferrable != is->deferrable || was->masked != is->masked)
            return true;
    }
    return false;
}

static struct table_change because(enum rows_effect rows, const char *reason) {
    return (struct table_change){.rows = rows, .lossless = true, .reason = slice_of(reason)};
}

bool table_keeps_key(const struct relation *previous, const struct relation *relation) {
    for (unsigned key_ordinal = 1;; key_ordinal++) {
        const struct column *was = relation_key(previous, key_ordinal);
        const struct column *is = relation_key(relation, key_ordinal);
        if (!was || !is)
            return was == is;
        if (relation_twin(relation, was) != is)
            return false;
    }
}

/* The worst that can have happened, to judge by the definitions alone. `previous` may be NULL. */
static struct table_change table_change_between(const struct relation *previous,
                                                const struct relation *relation) {
    if (!previous)
        return because(ROWS_ADDED, "the table is captured from here on");
    if (ids_differ(previous->table_id, relation->table_id))
        return (struct table_change){.rows = ROWS_UNKNOWN,
                                     .reason = slice_of("another table has taken its name")};
    if (!table_keeps_key(previous, relation))
        return because(ROWS_UNKNOWN, "its key changed");
    const struct column *key;
    for (unsigned key_ordinal = 1; (key = relation_key(relation, key_ordinal)); key_ordinal++)
        if (!column_same_type(relation_key(previous, key_ordinal), key))
            return because(ROWS_UNKNOWN, "its key changed its type");
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *is = &relation->columns[i], *was = relation_twin(previous, is);
        if (!was)
            return because(ROWS_REWRITTEN, "a column was added");
        if (!column_same_type(was, is))
            return because(ROWS_REWRITTEN, "a column changed its type");
        if (was->masked != is->masked)
            return because(ROWS_REWRITTEN, "its mask changed");
    }
    return (struct table_change){.rows = ROWS_SAME};
}

struct table_change table_change_of(const struct event *schema) {
    if (!schema->change.data)
        return schema->dropped ? (struct table_change){.rows = ROWS_SAME}
                               : table_change_between(schema->previous, schema->relation);
    struct bytes in = bytes_of(schema->change);
    uint8_t rows = bytes_u8(&in);
    struct table_change change = {.rows = rows < ROWS_UNKNOWN ? rows : ROWS_UNKNOWN};
    uint8_t flags = bytes_u8(&in);
    change.uncaptured = flags & FLAG_UNCAPTURED;
    change.lossless = flags & FLAG_LOSSLESS;
    change.reason = bytes_sized(&in);
    change.where = bytes_sized(&in);
    change.bounds = bytes_sized(&in);
    return change;
}
