#include "modules/feed/envelope/item.h"

const char *const operation_names[] = {"create", "update", "delete", NULL};

static bool changes_columns(const struct event *event) {
    return event->op == OP_SCHEMA && event->previous && !event->dropped;
}

static bool enters_or_leaves(const struct collection *collection, const struct event *event) {
    return collection->served_with && changes_columns(event) &&
           (collection->lacks_tenant || !relation_column(event->previous, collection->served_with));
}

static bool is_sent(struct slice encoded) {
    return value_is_sent(value_tag_of(encoded));
}

/* Whether an update could have moved its row from another site without showing that. */
static bool hides_old_tenant(const struct collection *collection, const struct event *event) {
    if (collection->tenant < 0 || event->relation->columns[collection->tenant].identity)
        return false;
    return !event->before.data || !is_sent(row_column(event->before, (size_t)collection->tenant));
}

uint64_t item_last_part(const struct collection *collection, const struct event *event) {
    if (enters_or_leaves(collection, event))
        return 2;
    if (changes_columns(event))
        return event->previous->column_count + event->relation->column_count;
    if (event->op != OP_UPDATE)
        return 1;
    return event->before.data || hides_old_tenant(collection, event) ? 2 : 1;
}

struct slice item_column(const struct item *item, size_t column) {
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

static bool same_definition(const struct column *a, const struct column *b) {
    return strcmp(a->type, b->type) == 0 && a->key == b->key && a->not_null == b->not_null;
}

static bool read_column(const struct collection *collection, const struct event *event,
                        uint64_t part, struct item *item) {
    const struct relation *previous = event->previous;
    bool old = part <= previous->column_count;
    const struct column *column =
        old ? &previous->columns[part - 1]
            : &event->relation->columns[part - 1 - previous->column_count];
    const struct column *twin = relation_column(old ? event->relation : previous, column->name);
    *item = (struct item){
        .subject = SUBJECT_COLUMN,
        .operation = old    ? OPERATION_DELETE
                     : twin ? OPERATION_UPDATE
                            : OPERATION_CREATE,
        .column = column,
    };
    return collection_exposes(collection, column->name) &&
           (!twin || (!old && !same_definition(column, twin)));
}

static const struct item INCOMPLETE = {
    .subject = SUBJECT_TABLE, .operation = OPERATION_UPDATE, .incomplete = true};

static struct item table_item(bool gone) {
    return (struct item){.subject = SUBJECT_TABLE,
                         .operation = gone ? OPERATION_DELETE : OPERATION_CREATE};
}

static bool read_schema(const struct collection *collection, const struct event *event,
                        uint64_t part, struct item *item) {
    bool leaves = collection->lacks_tenant;
    if (enters_or_leaves(collection, event))
        *item = part == (leaves ? 1 : 2) ? INCOMPLETE : table_item(leaves);
    else if (changes_columns(event))
        return read_column(collection, event, part, item);
    else
        *item = table_item(event->dropped);
    return true;
}

static bool read_part(const struct collection *collection, const struct event *event, uint64_t part,
                      struct item *item) {
    *item = (struct item){SUBJECT_ROW, OPERATION_CREATE, event->after, .other_row = event->before};
    const struct item deletion = {SUBJECT_ROW, OPERATION_DELETE, event->before,
                                  .other_row = event->after};
    switch (event->op) {
    case OP_INSERT:
    case OP_SNAPSHOT:
        return true;
    case OP_DELETE:
        *item = deletion;
        return true;
    case OP_UPDATE:
        if (!moves_row(collection, event))
            item->operation = OPERATION_UPDATE;
        if (part > 1)
            return item->operation == OPERATION_CREATE || hides_old_tenant(collection, event);
        if (hides_old_tenant(collection, event))
            *item = INCOMPLETE;
        else if (item->operation == OPERATION_CREATE)
            *item = deletion;
        return true;
    case OP_TRUNCATE:
        *item = (struct item){.subject = SUBJECT_TABLE, .operation = OPERATION_UPDATE};
        return true;
    case OP_SCHEMA:
        return read_schema(collection, event, part, item);
    default:
        return false;
    }
}

static bool hides_tenant(const struct collection *collection, const struct item *item) {
    if (collection->tenant < 0)
        return collection->lacks_tenant;
    enum value_tag tag = value_tag_of(item_column(item, (size_t)collection->tenant));
    return !value_is_sent(tag) || tag >= VALUE_MASKED;
}

bool item_read(const struct collection *collection, const struct event *event, uint64_t part,
               struct item *item) {
    if (!read_part(collection, event, part, item))
        return false;
    if (item->subject == SUBJECT_ROW && hides_tenant(collection, item))
        *item = INCOMPLETE;
    return true;
}
