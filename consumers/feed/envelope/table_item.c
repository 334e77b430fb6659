/* The items of a schema event. item.h has the order of their parts. */
#include "consumers/feed/envelope/item.h"

/* Whether the table leaves a collection, and enters one. It does neither if it stays in its own, or
 * is only made or dropped. */
struct move {
    bool leaves;
    bool enters;
};

static struct move move_of(const struct collections *collections, const struct event *schema) {
    if (schema->dropped) {
        struct table_change change = table_change_of(schema);
        return (struct move){.leaves = change.uncaptured || change.rows != ROWS_SAME};
    }
    if (!schema->previous)
        return (struct move){0};
    const char *was = collections_name(collections, schema->previous);
    const char *is = collections_name(collections, schema->relation);
    if (was && is && strcmp(was, is) == 0)
        return (struct move){0};
    return (struct move){.leaves = was, .enters = is};
}

static size_t column_parts(const struct event *schema) {
    return schema->previous->column_count + schema->relation->column_count;
}

uint64_t table_item_last_part(const struct collections *collections, const struct event *schema) {
    struct move move = move_of(collections, schema);
    if (move.leaves || move.enters)
        return move.leaves && move.enters ? 4 : 2;
    return schema->previous && !schema->dropped ? column_parts(schema) + 1 : 1;
}

/* The same column in the table's other version, or NULL. A table that takes another's name has
 * columns of its own, which readers can only know by their names. */
static const struct column *twin_of(const struct event *schema, const struct column *column,
                                    bool is_old) {
    const struct relation *other = is_old ? schema->relation : schema->previous;
    return schema->previous->table_id == schema->relation->table_id
               ? relation_twin(other, column)
               : relation_column(other, column->name);
}

static bool changes_tenants(const struct collections *collections, const struct event *schema) {
    const char *name = collections->tenant_column;
    const struct column *was = name ? relation_column(schema->previous, name) : NULL;
    const struct column *is = name ? relation_column(schema->relation, name) : NULL;
    if (!was || !is)
        return was != is;
    return twin_of(schema, is, false) != was || was->masked != is->masked;
}

/* Whether a column that was hidden has been renamed to one that is shown. */
static bool reveals_values(const struct collection *collection, const struct event *schema) {
    for (size_t i = 0; collection->columns && i < schema->relation->column_count; i++) {
        const struct column *was = twin_of(schema, &schema->relation->columns[i], false);
        if (collection->exposed[i] && was && !collection_exposes(collection, was->name))
            return true;
    }
    return false;
}

struct table_change table_item_change(struct collections *collections, const struct event *schema) {
    struct table_change change = table_change_of(schema);
    struct move move = move_of(collections, schema);
    if (schema->dropped || !schema->previous || move.leaves || move.enters ||
        change.rows == ROWS_UNKNOWN)
        return change;
    if (changes_tenants(collections, schema))
        return (struct table_change){.rows = ROWS_UNKNOWN,
                                     .reason = slice_of("its tenant column is another")};
    if (!reveals_values(collections_find(collections, schema->relation), schema))
        return change;
    return (struct table_change){.rows =
                                     change.rows == ROWS_REMOVED ? ROWS_UNKNOWN : ROWS_REWRITTEN,
                                 .lossless = true,
                                 .reason = slice_of("a hidden column took a name that is shown")};
}

static bool same_definition(const struct column *a, const struct column *b) {
    return strcmp(a->type, b->type) == 0 && a->key == b->key && a->not_null == b->not_null;
}

static bool read_column(const struct collection *collection, const struct event *schema,
                        uint64_t part, struct envelope_item *item) {
    const struct relation *previous = schema->previous;
    bool is_old = part <= previous->column_count;
    const struct column *column =
        is_old ? &previous->columns[part - 1]
               : &schema->relation->columns[part - 1 - previous->column_count];
    const struct column *twin = twin_of(schema, column, is_old);
    bool stays = twin && strcmp(twin->name, column->name) == 0;
    *item = (struct envelope_item){
        .subject = SUBJECT_COLUMN,
        .operation = is_old  ? OPERATION_DELETE
                     : stays ? OPERATION_UPDATE
                             : OPERATION_CREATE,
        .relation = schema->relation,
        .column = column,
        .other_name =
            twin && !stays && collection_exposes(collection, twin->name) ? twin->name : NULL,
    };
    return collection_exposes(collection, column->name) &&
           (!stays || (!is_old && !same_definition(column, twin)));
}

/* Reads one part of an ALTER TABLE: a column, or the notice that follows the columns. If the
 * migration rewrote values, the items of the new and changed columns are marked `incomplete`. The
 * notice would then repeat them, so it is given only if there is no such item. */
static bool read_alteration(struct collections *collections, const struct event *schema,
                            uint64_t part, struct envelope_item *item) {
    enum rows_effect rows = table_item_change(collections, schema).rows;
    const struct collection *collection = collections_find(collections, schema->relation);
    if (part <= column_parts(schema)) {
        bool is_item = read_column(collection, schema, part, item);
        item->incomplete = rows == ROWS_REWRITTEN && item->operation != OPERATION_DELETE;
        return is_item;
    }
    while (rows == ROWS_REWRITTEN && --part > schema->previous->column_count)
        if (read_column(collection, schema, part, item))
            return false;
    *item = item_notice(schema->relation);
    return rows != ROWS_SAME;
}

static struct envelope_item whole_table(const struct relation *relation, enum operation operation) {
    return (struct envelope_item){SUBJECT_TABLE, operation, .relation = relation};
}

bool table_item_read(struct collections *collections, const struct event *schema, uint64_t part,
                     struct envelope_item *item) {
    struct move move = move_of(collections, schema);
    if (move.leaves && part <= 2) {
        const struct relation *left = schema->dropped ? schema->relation : schema->previous;
        *item = part == 1 ? item_notice(left) : whole_table(left, OPERATION_DELETE);
    } else if (move.enters) {
        *item = part % 2 ? whole_table(schema->relation, OPERATION_CREATE)
                         : item_notice(schema->relation);
    } else if (schema->dropped || !schema->previous) {
        *item =
            whole_table(schema->relation, schema->dropped ? OPERATION_DELETE : OPERATION_CREATE);
        item->incomplete = table_change_of(schema).rows != ROWS_SAME;
    } else {
        return read_alteration(collections, schema, part, item);
    }
    return true;
}
