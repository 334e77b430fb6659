/* GET /items/:collection/:id: a row as it is now.
 *
 * An `itemId` is text, and does not say what kind of value it stands for: in SQLite, "7" may be a
 * number or a string, and base64 may be a string or a blob. So every reading of it is looked up,
 * and the answer is the row whose own `itemId` is that same text. A key of many columns can have
 * very many readings, so they are looked up a page at a time. */
#include "consumers/feed/api/routes.h"
#include "pipeline/source/lookup.h"
#include "runtime/json/parser.h"
#include "runtime/loop/timer.h"

enum { MOST_READINGS = 3, KEYS_IN_A_PAGE = 64, LONGEST_WAIT_MS = 10000 };

/* Of one column of the key. */
struct readings {
    struct buffer values[MOST_READINGS];
    size_t count;
    size_t current; /* the one that the next key has */
};

struct item_request {
    struct call *call;
    struct relation *relation;
    struct readings *columns;
    size_t column_count;
    bool has_more_keys;
    struct lookup *lookup;
    struct timer *deadline;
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
 * JSON. Postgres reads text as the column's type by itself. The likeliest reading comes first. */
static void read_part(struct readings *readings, const struct column *column, bool is_typed,
                      const char *text, const cJSON *json) {
    struct buffer bytes = {0};
    if (is_typed && column->neutral.kind == KIND_JSON) {
        put_document(&readings->values[readings->count++], json, text);
        return;
    }
    bool is_binary = column->neutral.kind == KIND_BYTES;
    bool is_base64 = text && buffer_put_unbase64(&bytes, slice_of(text));
    if (is_base64 && is_binary)
        value_put_bytes(&readings->values[readings->count++], VALUE_BYTES, buffer_slice(&bytes));
    if (text && !(is_typed && (is_binary || column->is_array)))
        value_put_bytes(&readings->values[readings->count++], VALUE_TEXT, slice_of(text));
    if (json && (!text || (is_typed ? column->is_array : json_as_double(json, &(double){0}))))
        put_json(&readings->values[readings->count++], json);
    if (is_base64 && !is_binary && !is_typed)
        value_put_bytes(&readings->values[readings->count++], VALUE_BYTES, buffer_slice(&bytes));
    buffer_free(&bytes);
}

/* Appends the next combination of the columns' readings. False if that was the last. */
static bool put_next_key(struct buffer *keys, struct readings *columns, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const struct buffer *value = &columns[i].values[columns[i].current];
        buffer_put(keys, value->data, value->size);
    }
    for (size_t i = 0; i < count; i++) {
        if (++columns[i].current < columns[i].count)
            return true;
        columns[i].current = 0;
    }
    return false;
}

/* False if no row can have the id. */
static bool read_id(struct item_request *request, bool is_typed, const char *id) {
    const struct relation *relation = request->relation;
    bool is_composite = relation_key(relation, 2), is_readable = true;
    cJSON *json = NULL;
    error_free(json_parse(slice_of(id), &json));
    request->columns = memory_alloc(relation->column_count * sizeof *request->columns);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        if (!column->key)
            continue;
        struct readings *readings = &request->columns[request->column_count++];
        const cJSON *part = is_composite ? cJSON_GetArrayItem(json, (int)column->key - 1) : json;
        read_part(readings, column, is_typed, is_composite ? cJSON_GetStringValue(part) : id, part);
        is_readable &= readings->count > 0;
    }
    cJSON_Delete(json);
    return is_readable;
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
    for (size_t i = 0; i < request->column_count; i++)
        for (size_t reading = 0; reading < MOST_READINGS; reading++)
            buffer_free(&request->columns[i].values[reading]);
    free(request->columns);
    relation_release(request->relation);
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

static lookup_done_fn on_rows;

static void look_up_page(struct item_request *request) {
    struct buffer keys = {0};
    for (size_t i = 0; i < KEYS_IN_A_PAGE && request->has_more_keys; i++)
        request->has_more_keys = put_next_key(&keys, request->columns, request->column_count);
    request->lookup = source_look_up(request->call->feed->source, request->relation,
                                     buffer_slice(&keys), on_rows, request);
    buffer_free(&keys);
}

/* Class 22 is Postgres's refusal of a value, such as "abc" for an integer. */
static void on_rows(void *data, struct error *error, struct slice rows) {
    struct item_request *request = data;
    struct call *call = request->call;
    if (!error && request->has_more_keys)
        error = source_check_running(call->feed->source);
    const char *sqlstate = error_detail(error, "sqlstate");
    if (error && !(sqlstate && text_has_prefix(sqlstate, "22"))) {
        error->kind = ERROR_UNAVAILABLE;
        call_fail(call, error);
    } else if (!error && write_item(call, request->relation, rows)) {
        call_begin_meta(call);
        call_succeed(call);
    } else if (!error && request->has_more_keys) {
        look_up_page(request);
        return;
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
    struct item_request *request = memory_alloc(sizeof *request);
    *request = (struct item_request){.call = call,
                                     .relation = relation_retain(relation),
                                     .has_more_keys = true,
                                     .deadline = timer_create_for(give_up, request)};
    if (!read_id(request, strcmp(source_engine(source), "sqlite") != 0,
                 json_get_text(call->input, "id"))) {
        request_destroy(request);
        return no_such_item();
    }
    call->data = request;
    look_up_page(request);
    timer_start(request->deadline, LONGEST_WAIT_MS);
    call->task.finish_early = finish_early;
    return NULL;
}
