#include "consumers/subscription/naming.h"

#include "consumers/subscription/upstream.h"

void batch_write_id(struct buffer *out, const struct batch *batch, size_t index) {
    const struct event *event = &batch->events[index];
    char cursor[CURSOR_TEXT_SIZE];
    if (batch->view && batch->kind == BATCH_EVENTS)
        batch->view->write_id(batch->view, out, batch->origin, event, batch->parts[index]);
    else
        buffer_put_text(out,
                        cursor_format(cursor, cursor_of_event(batch->origin->journal, event)).data);
}

void batch_write_item(struct json_writer *json, const struct batch *batch, size_t index) {
    const struct event *event = &batch->events[index];
    if (batch->kind == BATCH_MALFORMED)
        json_string(json, event->before);
    else if (batch->view)
        batch->view->write_json(batch->view, json, batch->origin, event, batch->parts[index]);
    else
        change_write_json(json, batch->origin, event);
}

static uint64_t hash_key(uint64_t hash, const struct relation *relation, struct slice row) {
    struct bytes in = bytes_of(row);
    for (size_t i = 0; bytes_left(&in) && i < relation->column_count; i++) {
        struct slice value = value_take(&in);
        hash = relation->columns[i].key ? 31 * hash + slice_hash(value) : hash;
    }
    return hash;
}

uint64_t key_hash(const struct relation *relation, struct slice row) {
    return hash_key(slice_hash(slice_of(relation->name)), relation, row);
}

bool event_rows(const struct event *event, uint64_t rows[2]) {
    const struct relation *relation = event->relation;
    if (!event_has_row(event))
        return false;
    rows[0] = rows[1] = relation->table_id ? relation->table_id * 0xff51afd7ed558ccdU
                                           : slice_hash(slice_of(relation->name));
    if (!relation_identified_by_key(relation))
        return true;
    rows[1] = hash_key(rows[1], relation, event->after.data ? event->after : event->before);
    rows[0] = event->before.data ? hash_key(rows[0], relation, event->before) : rows[1];
    return true;
}
