#include "consumers/feed/envelope/envelope.h"

#include "consumers/feed/envelope/actor.h"
#include "data/value/value_json.h"
#include "runtime/log/log.h"

static const struct filter *filter_of(const struct view *view) {
    return CONTAINER_OF(view, struct filter, view);
}

static struct value decode(struct slice encoded) {
    struct bytes in = bytes_of(encoded);
    return value_read(&in);
}

/* A value as plain text: text as it is, and the rest as JSON without its quotes. */
static struct slice text_of(struct envelopes *envelopes, struct slice encoded) {
    struct value value = decode(encoded);
    if (value.tag == VALUE_TEXT)
        return value.bytes;
    envelopes->scratch.size = 0;
    value_write_json(&(struct json_writer){.out = &envelopes->scratch}, value);
    struct slice text = buffer_slice(&envelopes->scratch);
    return text.data[0] == '"' ? (struct slice){text.data + 1, text.size - 2} : text;
}

/* The site to which an item belongs. If a row's tenant is NULL, it belongs to no site, and the
 * slice has no data. A change to a table belongs to every site, so it gets the filter's own. */
static struct slice site_of(const struct filter *filter, struct collection *collection,
                            const struct envelope_item *item) {
    if (collection->tenant < 0 || item->subject != SUBJECT_ROW)
        return slice_of(filter->site);
    struct slice tenant = item_column(item, (size_t)collection->tenant);
    return value_tag_of(tenant) == VALUE_NULL ? (struct slice){0}
                                              : text_of(filter->envelopes, tenant);
}

static void warn_of_identity(const struct filter *filter, struct collection *collection) {
    if (!collection->has_logged_identity)
        log_error(filter->envelopes->collections.feed_id,
                  "changes to %s were captured without the tenant column or the key: each site is "
                  "told to reload the collection",
                  buffer_text(&collection->json_name));
    collection->has_logged_identity = true;
}

static const char *name_of(const struct view *view, const struct relation *relation) {
    const struct filter *filter = filter_of(view);
    const char *name = collections_name(&filter->envelopes->collections, relation);
    if (!name || (filter->collections && !config_includes(filter->collections, name)))
        return NULL;
    return !filter->permissions || permissions_allow(filter->permissions, READ_ACTION, name) ? name
                                                                                             : NULL;
}

/* A schema event reaches whoever reads the table under either of its names. */
static bool passes(const struct filter *filter, const struct event *event,
                   const struct envelope_item *item) {
    struct collection *collection = item->collection;
    if (event->op == OP_SCHEMA && !name_of(&filter->view, item->relation))
        return false;
    if (item->incomplete && event->op != OP_SCHEMA)
        warn_of_identity(filter, collection);
    if (item->incomplete)
        return true;
    if (!event->in_snapshot && !(filter->operations >> item->operation & 1))
        return false;
    if (collection->tenant < 0)
        return true;
    struct slice site = site_of(filter, collection, item);
    return site.data &&
           (slice_equal(site, slice_of(filter->site)) || strcmp(filter->site, ALL_SITES) == 0);
}

static uint64_t next_part(const struct view *view, const struct event *event, uint64_t part) {
    const struct filter *filter = filter_of(view);
    struct collections *collections = &filter->envelopes->collections;
    uint64_t last = event->relation ? item_last_part(collections, event) : 0;
    for (struct envelope_item item; part++ < last;)
        if (item_read(collections, event, part, &item) && passes(filter, event, &item))
            return part;
    return 0;
}

static struct table_change change_of(const struct view *view, const struct event *event) {
    struct collections *collections = &filter_of(view)->envelopes->collections;
    struct envelope_item item;
    if (event->op == OP_SCHEMA)
        return table_item_change(collections, event);
    if (!item_read(collections, event, 1, &item) || !item.incomplete)
        return (struct table_change){.rows = ROWS_SAME};
    return (struct table_change){
        .rows = ROWS_UNKNOWN,
        .reason = slice_of("a change was captured without its tenant column or its key")};
}

struct cursor envelope_cursor(const struct filter *filter, const struct origin *origin,
                              const struct event *event, uint64_t part) {
    struct cursor cursor = cursor_of_event(origin->journal, event);
    if (next_part(&filter->view, event, part))
        cursor.part = part;
    return cursor;
}

static void write_id(const struct view *view, struct buffer *out, const struct origin *origin,
                     const struct event *event, uint64_t part) {
    (void)view;
    char text[CURSOR_TEXT_SIZE];
    struct cursor cursor = cursor_of_event(origin->journal, event);
    if (part > 1)
        cursor.part = part;
    struct slice id = cursor_format(text, cursor);
    buffer_put_text(out, "evt_");
    buffer_put(out, id.data, id.size);
}

static struct slice item_id(struct envelopes *envelopes, const struct collection *collection,
                            const struct envelope_item *item) {
    if (item->subject == SUBJECT_COLUMN)
        return slice_of(item->column->name);
    if (collection->key_count == 0)
        return slice_of("");
    if (collection->key_count == 1)
        return text_of(envelopes, item_column(item, collection->keys[0]));
    envelopes->scratch.size = 0;
    struct json_writer key = {.out = &envelopes->scratch};
    json_open(&key, '[');
    for (size_t i = 0; i < collection->key_count; i++)
        value_write_json(&key, decode(item_column(item, collection->keys[i])));
    json_close(&key, ']');
    return buffer_slice(&envelopes->scratch);
}

static struct slice time_of(struct envelopes *envelopes, int64_t time_us) {
    if (!envelopes->time.data || envelopes->time_ms != time_us / 1000) {
        envelopes->time_ms = time_us / 1000;
        envelopes->time = clock_format(envelopes->time_text, time_us, CLOCK_MILLIS);
    }
    return envelopes->time;
}

static void write_actor(struct envelopes *envelopes, struct json_writer *json,
                        const struct event *event) {
    uint64_t first = event->sequence - event->ordinal + 1;
    if (actor_write(json, event->transaction.context) || first <= envelopes->last_bad_context)
        return;
    envelopes->last_bad_context = first;
    log_warn(envelopes->collections.feed_id,
             "ignored a malformed actor context on a change to %s; it should be like "
             "{\"actor\":{\"type\":\"user\",\"id\":\"7\"},\"source\":\"api\"}",
             event->relation->name);
}

static bool has_full_old_row(const struct event *event) {
    struct bytes before = bytes_of(event->before), after = bytes_of(event->after);
    for (size_t i = 0; event->before.data && i < event->relation->column_count; i++) {
        bool old_sent = value_is_sent(value_read(&before).tag);
        if (value_is_sent(value_read(&after).tag) && !old_sent)
            return false;
    }
    return event->before.data;
}

/* A masked value that changed has its own tag, so comparing encodings covers it. */
static void write_changed_fields(struct json_writer *json, const struct collection *collection,
                                 const struct event *event) {
    bool compare = has_full_old_row(event);
    struct bytes before = bytes_of(event->before), after = bytes_of(event->after);
    JSON_KEY(json, "changedFields");
    json_open(json, '[');
    for (size_t i = 0; i < event->relation->column_count; i++) {
        struct slice value = value_take(&after);
        bool same = compare && slice_equal(value, value_take(&before));
        struct slice key = event->relation->columns[i].json_key;
        if (collection->exposed[i] && value_is_sent(value_tag_of(value)) && !same)
            json_raw(json, (struct slice){key.data, key.size - 1});
    }
    json_close(json, ']');
    if (!compare)
        json_boolean_field(json, "changedFieldsUpperBound", true);
}

static void write_row(struct json_writer *json, const struct collection *collection,
                      const struct relation *relation, struct slice row) {
    bool some_unchanged = false;
    struct bytes in = bytes_of(row);
    json_open(json, '{');
    for (size_t i = 0; i < relation->column_count; i++) {
        struct value value = value_read(&in);
        if (!collection->exposed[i])
            continue;
        some_unchanged |= value.tag == VALUE_UNCHANGED;
        if (value_is_sent(value.tag)) {
            json_raw_key(json, relation->columns[i].json_key);
            value_write_json(json, value);
        }
    }
    json_close(json, '}');
    if (!some_unchanged)
        return;
    JSON_KEY(json, "unchanged");
    json_open(json, '[');
    for (struct unchanged walk = unchanged_in(row); unchanged_next(&walk);)
        if (collection->exposed[walk.column])
            json_text(json, relation->columns[walk.column].name);
    json_close(json, ']');
}

static void write_column(struct json_writer *json, const struct column *column) {
    json_open(json, '{');
    json_text_field(json, "name", column->name);
    json_text_field(json, "type", column->type);
    json_boolean_field(json, "nullable", !column->not_null);
    json_boolean_field(json, "primaryKey", column->key);
    json_close(json, '}');
}

static void write_definition(struct json_writer *json, const struct collection *collection,
                             const struct event *event, const struct envelope_item *item) {
    JSON_KEY(json, "data");
    if (item->subject == SUBJECT_COLUMN) {
        write_column(json, item->column);
        return;
    }
    if (item->operation == OPERATION_UPDATE) {
        json_raw(json,
                 slice_of(item->incomplete ? "{\"incomplete\":true}" : "{\"truncated\":true}"));
        return;
    }
    json_open(json, '{');
    JSON_KEY(json, "name");
    json_raw(json, buffer_slice(&collection->json_name));
    JSON_KEY(json, "fields");
    json_open(json, '[');
    for (size_t i = 0; i < event->relation->column_count; i++)
        if (collection->exposed[i])
            write_column(json, &event->relation->columns[i]);
    json_close(json, ']');
    json_close(json, '}');
}

static void write_payload(const struct filter *filter, struct json_writer *json,
                          const struct collection *collection, const struct event *event,
                          const struct envelope_item *item) {
    if (item->operation == OPERATION_DELETE)
        return;
    if (item->subject != SUBJECT_ROW) {
        write_definition(json, collection, event, item);
        return;
    }
    if (item->operation == OPERATION_UPDATE)
        write_changed_fields(json, collection, event);
    if (!filter->with_rows)
        return;
    JSON_KEY(json, "data");
    write_row(json, collection, event->relation, item->row);
}

static void write_json(const struct view *view, struct json_writer *json,
                       const struct origin *origin, const struct event *event, uint64_t part) {
    static const char *const subjects[] = {"items.", "collections.", "fields."};
    const struct filter *filter = filter_of(view);
    struct envelopes *envelopes = filter->envelopes;
    struct envelope_item item;
    item_read(&envelopes->collections, event, part, &item);
    struct collection *collection = item.collection;

    struct buffer *out = json_value(json);
    buffer_put_text(out, "{\"id\":\"");
    write_id(view, out, origin, event, part);
    buffer_put_text(out, "\",\"type\":\"");
    buffer_put_text(out, subjects[item.subject]);
    buffer_put_text(out, operation_names[item.operation]);
    buffer_put_text(out, "\",\"schemaVersion\":1");
    JSON_KEY(json, "siteId");
    json_string(json, site_of(filter, collection, &item));
    JSON_KEY(json, "collection");
    json_raw(json, buffer_slice(&collection->json_name));
    JSON_KEY(json, "itemId");
    if (item.subject == SUBJECT_TABLE)
        json_raw(json, buffer_slice(&collection->json_name));
    else
        json_string(json, item_id(envelopes, collection, &item));
    JSON_KEY(json, "operation");
    json_text(json, operation_names[item.operation]);
    JSON_KEY(json, "occurredAt");
    json_string(json, time_of(envelopes, event->transaction.time_us));
    if (item.incomplete && event->op != OP_SCHEMA)
        /* This notice goes to every site, so it must not say who made the change. */
        actor_write(json, (struct slice){0});
    else
        write_actor(envelopes, json, event);
    write_payload(filter, json, collection, event, &item);
    if (item.other_name)
        json_text_field(json, item.operation == OPERATION_DELETE ? "renamedTo" : "renamedFrom",
                        item.other_name);
    if (item.incomplete)
        json_boolean_field(json, "incomplete", true);

    char cursor[CURSOR_TEXT_SIZE];
    JSON_KEY(json, "cursor");
    json_string(json, cursor_format(cursor, envelope_cursor(filter, origin, event, part)));
    json_close(json, '}');
}

bool envelope_write_row_if(const struct filter *filter, struct json_writer *json,
                           const struct event *insert, const char *id) {
    struct envelope_item item;
    item_read(&filter->envelopes->collections, insert, 1, &item);
    if (item.incomplete || !passes(filter, insert, &item) ||
        !slice_equal(item_id(filter->envelopes, item.collection, &item), slice_of(id)))
        return false;
    write_row(json, item.collection, insert->relation, insert->after);
    return true;
}

struct filter filter_of_site(struct envelopes *envelopes, const char *site, bool with_rows) {
    return (struct filter){
        .view = {.ops = OPS_CHANGES | OP_BIT(OP_SCHEMA),
                 .name_of = name_of,
                 .next_part = next_part,
                 .change_of = change_of,
                 .write_id = write_id,
                 .write_json = write_json},
        .envelopes = envelopes,
        .site = site,
        .operations = (1U << OPERATION_COUNT) - 1,
        .with_rows = with_rows,
    };
}

void filter_narrow(struct filter *filter, const cJSON *collections, const cJSON *operations) {
    if (collections && collections->child)
        filter->collections = collections;
    for (unsigned i = 0; operations && operations->child && i < OPERATION_COUNT; i++)
        if (!config_includes(operations, operation_names[i]))
            filter->operations &= ~(1U << i);
}

void envelopes_free(struct envelopes *envelopes) {
    collections_free(&envelopes->collections);
    buffer_free(&envelopes->scratch);
}
