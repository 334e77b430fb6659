#include "modules/feed/envelope/item.h"

const char *const operation_names[] = {"create", "update", "delete", NULL};

static bool changes_columns(const struct event *event) {
    return event->op == OP_SCHEMA && event->previous && !event->dropped;
}

uint64_t item_last_part(const struct event *event) {
    if (changes_columns(event))
        return event->previous->column_count + event->relation->column_count;
    return event->op == OP_UPDATE && event->before.data ? 2 : 1;
}

static bool is_sent(struct slice encoded) {
    return value_is_sent(value_tag_of(encoded));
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

bool item_read(const struct collection *collection, const struct event *event, uint64_t part,
               struct item *item) {
    *item = (struct item){SUBJECT_ROW, OPERATION_CREATE, event->after, event->before, NULL};
    const struct item deletion = {SUBJECT_ROW, OPERATION_DELETE, event->before, event->after, NULL};
    switch (event->op) {
    case OP_INSERT:
    case OP_SNAPSHOT:
        return true;
    case OP_DELETE:
        *item = deletion;
        return true;
    case OP_UPDATE:
        if (!moves_row(collection, event)) {
            item->operation = OPERATION_UPDATE;
            return part == 1;
        }
        if (part == 1)
            *item = deletion;
        return true;
    case OP_TRUNCATE:
        *item = (struct item){.subject = SUBJECT_TABLE, .operation = OPERATION_UPDATE};
        return true;
    case OP_SCHEMA:
        if (changes_columns(event))
            return read_column(collection, event, part, item);
        *item = (struct item){.subject = SUBJECT_TABLE,
                              .operation = event->dropped ? OPERATION_DELETE : OPERATION_CREATE};
        return true;
    default:
        return false;
    }
}
