/* GET /items/:collection/:id: a row as it is now.
 *
 * An `itemId` is text, and does not say what kind of value it stands for: in SQLite, "7" may be a
 * number or a string, and base64 may be a string or a blob. So every reading of it is looked up,
 * and the answer is the row whose own `itemId` is that same text. */
#include "consumers/feed/api/routes.h"
#include "pipeline/source/lookup.h"
#include "runtime/json/parser.h"
#include "runtime/loop/timer.h"

enum { MOST_READINGS = 3, MOST_KEYS = 64, LONGEST_WAIT_MS = 10000 };

struct item_request {
    struct call *call;
    struct relation *relation; /* the lookup holds it */
    struct lookup *lookup;
    struct timer *deadline;
};

struct readings {
    struct buffer values[MOST_READINGS];
    size_t count;
};

static struct error *no_such_item(void) {
    return error_new(ERROR_NOT_FOUND, "there is no such item");
}

static void put_json(struct buffer *out, const cJSON *value) {
    int64_t integer;
    double number;
    if (json_as_integer(value, &integer)) {
        value_put_integer(out, integer);
    } else if (json_as_double(value, &number)) {
        value_put_float(out, number);
    } else if (cJSON_IsString(value)) {
        value_put_bytes(out, VALUE_TEXT, slice_of(value->valuestring));
    } else if (cJSON_IsBool(value)) {
        value_put_tag(out, cJSON_IsTrue(value) ? VALUE_TRUE : VALUE_FALSE);
    } else if (cJSON_IsArray(value)) {
        value_put_tag(out, VALUE_ARRAY);
        CONFIG_EACH (element, value)
            put_json(out, element);
        value_put_tag(out, VALUE_END);
    } else {
        value_put_tag(out, VALUE_NULL);
    }
}

/* In an id, a key of a JSON type is its document. */
static void put_document(struct buffer *out, const cJSON *json, const char *text) {
    struct buffer document = {0};
    struct json_writer writer = {.out = &document};
    if (json)
        json_tree(&writer, json);
    else
        json_text(&writer, text);
    value_put_bytes(out, VALUE_JSON, buffer_slice(&document));
    buffer_free(&document);
}

/* `text` is NULL for a part of a composite key that is no string, and `json` for text that is no
 * JSON. Postgres reads text as the column's type by itself. */
static void read_part(struct readings *readings, const struct column *column, bool is_typed,
                      const char *text, const cJSON *json) {
    struct buffer bytes = {0};
    if (is_typed && column->neutral.kind == KIND_JSON) {
        put_document(&readings->values[readings->count++], json, text);
        return;
    }
    bool is_binary = column->neutral.kind == KIND_BYTES;
    if (text && (is_binary || !is_typed) && buffer_put_unbase64(&bytes, slice_of(text)))
        value_put_bytes(&readings->values[readings->count++], VALUE_BYTES, buffer_slice(&bytes));
    if (text && !(is_typed && (is_binary || column->is_array)))
        value_put_bytes(&readings->values[readings->count++], VALUE_TEXT, slice_of(text));
    if (json && (!text || (is_typed ? column->is_array : json_as_double(json, &(double){0}))))
        put_json(&readings->values[readings->count++], json);
    buffer_free(&bytes);
}

/* Every combination of the readings of the key's columns. */
static void put_keys(struct buffer *keys, const struct readings *columns, size_t count) {
    size_t combinations = 1;
    for (size_t i = 0; i < count && combinations <= MOST_KEYS; i++)
        combinations *= columns[i].count;
    for (size_t key = 0; key < combinations; key++) {
        size_t choices = key;
        for (size_t i = 0; i < count && columns[i].count; choices /= columns[i++].count) {
            const struct buffer *value = &columns[i].values[choices % columns[i].count];
            buffer_put(keys, value->data, value->size);
        }
    }
}

/* Leaves `keys` empty if no row can have the id. */
static void read_id(struct buffer *keys, const struct relation *relation, bool is_typed,
                    const char *id) {
    struct readings *columns = memory_alloc(relation->column_count * sizeof *columns);
    bool is_composite = relation_key(relation, 2), is_readable = true;
    size_t count = 0;
    cJSON *json = NULL;
    error_free(json_parse(slice_of(id), &json));
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        if (!column->key)
            continue;
        const cJSON *part = is_composite ? cJSON_GetArrayItem(json, (int)column->key - 1) : json;
        read_part(&columns[count], column, is_typed, is_composite ? cJSON_GetStringValue(part) : id,
                  part);
        is_readable &= columns[count++].count > 0;
    }
    if (is_readable)
        put_keys(keys, columns, count);
    for (size_t i = 0; i < count * MOST_READINGS; i++)
        buffer_free(&columns[i / MOST_READINGS].values[i % MOST_READINGS]);
    free(columns);
    cJSON_Delete(json);
}

static bool write_item(struct call *call, struct relation *relation, struct slice rows) {
    struct filter filter = filter_of_site(&call->feed->envelopes, call->site, true);
    struct event event = {.op = OP_INSERT, .relation = relation};
    for (struct bytes in = bytes_of(rows); bytes_left(&in);) {
        const char *start = in.at;
        for (size_t i = 0; i < event.relation->column_count; i++)
            value_take(&in);
        event.after = (struct slice){start, (size_t)(in.at - start)};
        if (envelope_write_row_if(&filter, &call->json, &event, json_get_text(call->input, "id")))
            return true;
    }
    return false;
}

static void request_destroy(struct item_request *request) {
    timer_destroy(request->deadline);
    free(request);
}

static void give_up(void *data) {
    struct item_request *request = data;
    lookup_cancel(request->lookup);
    call_fail(request->call, api_error("UNAVAILABLE", "the database has not answered; try again"));
    request_destroy(request);
}

static void finish_early(struct feed_task *task) {
    give_up(CONTAINER_OF(task, struct call, task)->data);
}

/* Class 22 is Postgres's refusal of a value, such as "abc" for an integer. */
static void on_rows(void *data, struct error *error, struct slice rows) {
    struct item_request *request = data;
    struct call *call = request->call;
    const char *sqlstate = error_detail(error, "sqlstate");
    if (error && !(sqlstate && text_has_prefix(sqlstate, "22"))) {
        error->kind = ERROR_UNAVAILABLE;
        call_fail(call, error);
    } else if (!error && write_item(call, request->relation, rows)) {
        call_begin_meta(call);
        call_succeed(call);
    } else {
        error_free(error);
        call_fail(call, no_such_item());
    }
    request_destroy(request);
}

static struct relation *find_table(const struct call *call) {
    const struct relations *tables = source_tables(call->feed->source);
    for (size_t i = 0; i < tables->count; i++) {
        const char *name = collections_name(&call->feed->envelopes.collections, tables->items[i]);
        if (name && setting_is(call->input, "collection", name))
            return tables->items[i];
    }
    return NULL;
}

struct error *item_get(struct call *call) {
    struct source *source = call->feed->source;
    TRY(source_check_running(source));
    struct relation *relation = find_table(call);
    if (!relation)
        return error_new(ERROR_NOT_FOUND, "there is no such collection");
    if (!relation_key(relation, 1))
        return error_new(ERROR_INVALID, "the collection has no primary key to find an item by");
    struct buffer keys = {0};
    read_id(&keys, relation, strcmp(source_engine(source), "sqlite") != 0,
            json_get_text(call->input, "id"));
    if (!keys.size)
        return no_such_item();
    struct item_request *request = call->data = memory_alloc(sizeof *request);
    *request = (struct item_request){.call = call, .relation = relation};
    request->lookup = source_look_up(source, relation, buffer_slice(&keys), on_rows, request);
    request->deadline = timer_create_for(give_up, request);
    timer_start(request->deadline, LONGEST_WAIT_MS);
    call->task.finish_early = finish_early;
    buffer_free(&keys);
    return NULL;
}
