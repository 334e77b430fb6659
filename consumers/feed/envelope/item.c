#include "consumers/feed/envelope/item.h"

const char *const operation_names[] = {"create", "update", "delete", NULL};

static bool is_sent(struct slice encoded) {
    return value_is_sent(value_tag_of(encoded));
}

static bool hides_old_value(const struct event *event, size_t column) {
    return !event->relation->columns[column].identity &&
           (!event->before.data || !is_sent(row_column(event->before, column)));
}

/* Whether the change does not show which row it was, or of which site. */
static bool hides_old_row(const struct collection *collection, const struct event *event) {
    for (size_t i = 0; i < collection->key_count; i++)
        if (hides_old_value(event, collection->keys[i]))
            return true;
    return collection->tenant >= 0 && hides_old_value(event, (size_t)collection->tenant);
}

uint64_t item_last_part(const struct collections *collections, const struct event *event) {
    if (event->op == OP_SCHEMA)
        return table_item_last_part(collections, event);
    return event->op == OP_UPDATE ? 2 : 1;
}

struct slice item_column(const struct envelope_item *item, size_t column) {
    struct slice value = row_column(item->row, column);
    return is_sent(value) || !item->other_row.data ? value : row_column(item->other_row, column);
}

static bool column_differs(const struct event *event, size_t column) {
    struct slice before = row_column(event->before, column);
    struct slice after = row_column(event->after, column);
    return is_sent(before) && is_sent(after) && !slice_equal(before, after);
}

static bool moves_row(const struct collection *collection, const struct event *event) {
    if (!event->before.data)
        return false;
    for (size_t i = 0; i < collection->key_count; i++)
        if (column_differs(event, collection->keys[i]))
            return true;
    return collection->tenant >= 0 && column_differs(event, (size_t)collection->tenant);
}

static bool read_part(const struct collection *collection, const struct event *event, uint64_t part,
                      struct envelope_item *item) {
    *item = (struct envelope_item){SUBJECT_ROW, OPERATION_CREATE, event->after, event->before,
                                   .relation = event->relation};
    const struct envelope_item deletion = {SUBJECT_ROW, OPERATION_DELETE, event->before,
                                           event->after, .relation = event->relation};
    switch (event->op) {
    case OP_INSERT:
    case OP_SNAPSHOT:
        return true;
    case OP_DELETE:
        *item = hides_old_row(collection, event) ? item_notice(event->relation) : deletion;
        return true;
    case OP_UPDATE:
        if (!moves_row(collection, event))
            item->operation = OPERATION_UPDATE;
        if (part > 1)
            return item->operation == OPERATION_CREATE || hides_old_row(collection, event);
        if (hides_old_row(collection, event))
            *item = item_notice(event->relation);
        else if (item->operation == OPERATION_CREATE)
            *item = deletion;
        return true;
    case OP_TRUNCATE:
        *item =
            (struct envelope_item){SUBJECT_TABLE, OPERATION_UPDATE, .relation = event->relation};
        return true;
    default:
        return false;
    }
}

static bool hides_tenant(const struct collection *collection, const struct envelope_item *item) {
    if (collection->tenant < 0)
        return collection->lacks_tenant;
    enum value_tag tag = value_tag_of(item_column(item, (size_t)collection->tenant));
    return !value_is_sent(tag) || tag >= VALUE_MASKED;
}

bool item_read(struct collections *collections, const struct event *event, uint64_t part,
               struct envelope_item *item) {
    if (event->op == OP_SCHEMA) {
        if (!table_item_read(collections, event, part, item))
            return false;
        item->collection = collections_find(collections, item->relation);
        return true;
    }
    struct collection *collection = collections_find(collections, event->relation);
    if (!read_part(collection, event, part, item))
        return false;
    if (item->subject == SUBJECT_ROW && hides_tenant(collection, item))
        *item = item_notice(event->relation);
    item->collection = collection;
    /* If a backfill's rows lack their tenant or key, each would become the same notice. So only the
     * first row of each read gives one. */
    return !(item->incomplete && event->op == OP_SNAPSHOT && event->ordinal);
}
