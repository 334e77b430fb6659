#include "consumers/sink/saved.h"

#include "pipeline/event/epoch.h"
#include "pipeline/event/message.h"
#include "runtime/base/clock.h"
#include "runtime/base/file.h"
#include "runtime/json/parser.h"

static const char *text_or(const cJSON *change, const char *name, const char *fallback) {
    const char *text = json_get_text(change, name);
    return text ? text : fallback;
}

static struct error *read_op(const cJSON *change, enum op *op) {
    for (*op = OP_INSERT; *op <= OP_MESSAGE; (*op)++)
        if ((*op <= OP_SNAPSHOT || *op == OP_MESSAGE) &&
            strcmp(op_name(*op), text_or(change, "op", "")) == 0)
            return NULL;
    return error_new(ERROR_INVALID,
                     "`op` must be insert, update, delete, truncate, snapshot or message");
}

static enum column_kind read_kind(const cJSON *described, const char *field) {
    enum column_kind kind = KIND_COUNT - 1;
    while (kind != KIND_ANY && strcmp(column_kind_name(kind), text_or(described, field, "")) != 0)
        kind--;
    return kind;
}

static struct error *add_columns(struct relation *relation, const cJSON *change) {
    bool by_key = true;
    CONFIG_EACH (described, json_get(change, "columns")) {
        by_key = by_key && !json_get_flag(described, "identity");
    }
    CONFIG_EACH (described, json_get(change, "columns")) {
        const char *name = json_get_text(described, "name");
        if (!name)
            return error_new(ERROR_INVALID, "each of `columns` needs a `name`");
        struct column *column = relation_add_column(relation, name, text_or(described, "type", ""));
        unsigned key_ordinal = 0;
        CONFIG_EACH (key, json_get(change, "primary_key")) {
            key_ordinal++;
            if (cJSON_IsString(key) && strcmp(key->valuestring, name) == 0)
                column->key = key_ordinal;
        }
        column->identity = by_key ? column->key != 0 : json_get_flag(described, "identity");
        column->masked = json_get_flag(described, "masked");
        column->not_null = json_get_flag(described, "not_null");
        column->deferrable = json_get_flag(described, "deferrable");
        column->id = (uint32_t)json_get_integer(described, "id");
        column->neutral =
            (struct column_type){.kind = read_kind(described, "kind"),
                                 .element = read_kind(described, "element"),
                                 .precision = (uint32_t)json_get_integer(described, "precision"),
                                 .scale = (int32_t)json_get_integer(described, "scale")};
    }
    return NULL;
}

static bool same_relation(const struct relation *a, const struct relation *b) {
    if (strcmp(a->name, b->name) != 0 || a->column_count != b->column_count ||
        !relation_extends(a, b))
        return false;
    for (size_t i = 0; i < a->column_count; i++)
        if (a->columns[i].key != b->columns[i].key || a->columns[i].masked != b->columns[i].masked)
            return false;
    return true;
}

static struct error *read_relation(struct saved *saved, const cJSON *change,
                                   struct relation **relation) {
    const char *schema = json_get_text(change, "schema"), *table = json_get_text(change, "table");
    if (!schema || !table || !cJSON_IsArray(json_get(change, "columns")))
        return error_new(ERROR_INVALID, "a change needs `schema`, `table` and `columns`, as "
                                        "`moontail tail` prints them");
    struct relation *draft = relation_create(schema, table);
    struct error *error = add_columns(draft, change);
    size_t index = 0;
    while (index < saved->relations.count && !same_relation(saved->relations.items[index], draft))
        index++;
    if (index == saved->relations.count)
        relations_add(&saved->relations, draft);
    *relation = saved->relations.items[index];
    relation_release(draft);
    return error;
}

static struct origin *read_origin(struct saved *saved, const cJSON *change, uint32_t journal) {
    struct origin origin = {
        .source_id = text_or(change, "source", ""),
        .generation = strtoull(text_or(change, "generation", "0"), NULL, 10),
        .journal = journal,
        .has_lsn = json_get_text(change, "commit_lsn"),
    };
    struct origin *last = saved->origin_count ? saved->origins[saved->origin_count - 1] : NULL;
    if (last && strcmp(last->source_id, origin.source_id) == 0 && last->journal == journal &&
        last->generation == origin.generation && last->has_lsn == origin.has_lsn)
        return last;
    origin.source_id = text_copy(origin.source_id);
    saved->origins = memory_resize(saved->origins, saved->origin_count + 1, sizeof *saved->origins);
    last = saved->origins[saved->origin_count++] = memory_alloc(sizeof *last);
    *last = origin;
    return last;
}

static uint64_t read_lsn(const cJSON *change, const char *name) {
    char *low;
    uint64_t high = strtoull(text_or(change, name, ""), &low, 16);
    return *low == '/' ? high << 32 | strtoull(low + 1, NULL, 16) : 0;
}

/* Undoes cursor_of_event and transaction_format. A line written by hand may lack all of these. */
static uint32_t read_positions(const cJSON *change, size_t number, struct event *event) {
    struct cursor cursor;
    struct slice text = slice_of(text_or(change, "cursor", ""));
    if (!cursor_parse(text, &cursor))
        cursor = (struct cursor){
            .sequence = number, .in_snapshot = event->op == OP_SNAPSHOT, .part = number};
    else if (!cursor.in_snapshot && cursor_epoch(text) != epoch_of(cursor.journal, cursor.sequence))
        epoch_begin(cursor.journal, cursor.sequence - 1, cursor_epoch(text));
    const char *transaction = text_or(change, "transaction", "");
    event->in_snapshot = cursor.in_snapshot;
    event->sequence = cursor.sequence;
    if (cursor.in_snapshot)
        event->ordinal = cursor.part - 1;
    else if (*transaction)
        event->ordinal = cursor.sequence - strtoull(transaction + 1, NULL, 16);
    event->lsn = read_lsn(change, "lsn");
    event->transaction.position = read_lsn(change, "commit_lsn");
    event->transaction.xid = (uint64_t)json_get_integer(change, "xid");
    if (!clock_parse(text_or(change, "commit_time", ""), &event->transaction.time_us))
        event->transaction.time_us = 0;
    return cursor.journal;
}

static void read_actor(const cJSON *change, struct buffer *context) {
    struct json_writer json = {.out = context};
    if (!json_get(change, "actor"))
        return;
    json_open(&json, '{');
    JSON_KEY(&json, "actor");
    json_tree(&json, json_get(change, "actor"));
    json_close(&json, '}');
}

static void read_message(const cJSON *change, struct buffer *out) {
    struct buffer content = {0};
    if (!buffer_put_unbase64(&content, slice_of(text_or(change, "content_base64", "?"))))
        buffer_put_text(&content, text_or(change, "content", ""));
    message_encode(&(struct message){slice_of(text_or(change, "prefix", "")),
                                     buffer_slice(&content),
                                     json_get_flag(change, "transactional")},
                   out);
    buffer_free(&content);
}

static struct error *read_change(struct saved *saved, struct slice text, const cJSON *change,
                                 struct saved_line *line, struct event *event) {
    if (!cJSON_IsObject(change))
        return error_new(ERROR_INVALID, "expected one JSON object on each line");
    TRY(read_op(change, &event->op));
    TRY(read_relation(saved, change, &event->relation));
    line->origin = read_origin(saved, change, read_positions(change, line->number, event));
    event->ends_transaction = json_get_flag(change, "ends_transaction");
    read_actor(change, &line->context);
    event->transaction.context = buffer_slice(&line->context);
    if (event->op == OP_MESSAGE) {
        read_message(change, &line->message);
        event->change = buffer_slice(&line->message);
        return NULL;
    }
    struct saved_row row = {text, "before", event->relation, NULL,
                            strcmp(event->relation->schema, "main") != 0 || line->origin->has_lsn};
    TRY(saved_row_read(&row, &line->before));
    row.name = "after";
    row.unchanged = json_get(change, "unchanged");
    TRY(saved_row_read(&row, &line->after));
    event->before = buffer_slice(&line->before);
    event->after = buffer_slice(&line->after);
    if (event->op != OP_TRUNCATE && !(event->op == OP_DELETE ? event->before : event->after).data)
        return error_new(ERROR_INVALID, "this %s has no `%s` row", op_name(event->op),
                         event->op == OP_DELETE ? "before" : "after");
    return NULL;
}

static struct error *read_line(struct saved *saved, struct slice text, size_t number) {
    if (saved->count == saved->capacity) {
        saved->capacity = saved->capacity ? 2 * saved->capacity : 64;
        saved->events = memory_resize(saved->events, saved->capacity, sizeof *saved->events);
        saved->lines = memory_resize(saved->lines, saved->capacity, sizeof *saved->lines);
    }
    struct event *event = &saved->events[saved->count];
    struct saved_line *line = &saved->lines[saved->count++];
    *event = (struct event){0};
    *line = (struct saved_line){.number = number};
    cJSON *change;
    TRY(json_parse(text, &change));
    struct error *error = read_change(saved, text, change, line, event);
    cJSON_Delete(change);
    return error;
}

struct error *saved_read(struct saved *saved, const char *path) {
    struct buffer file = {0};
    struct error *error = file_read(path, SAVED_MAX_BYTES, &file);
    if (!error && memchr(buffer_text(&file), '\0', file.size))
        error =
            error_new(ERROR_INVALID, "%s holds NUL bytes, as UTF-16 does: save it as UTF-8", path);
    const char *at = error ? "" : slice_without_bom(buffer_slice(&file)).data;
    for (size_t number = 1; *at && !error; number++) {
        struct slice text = {at, strcspn(at, "\n")};
        at += text.size + (at[text.size] == '\n');
        if (strspn(text.data, " \t\r") >= text.size)
            continue;
        error = error_wrap(read_line(saved, text, number), "%s:%zu", path, number);
    }
    buffer_free(&file);
    return error;
}

void saved_free(struct saved *saved) {
    for (size_t i = 0; i < saved->count; i++) {
        buffer_free(&saved->lines[i].before);
        buffer_free(&saved->lines[i].after);
        buffer_free(&saved->lines[i].context);
        buffer_free(&saved->lines[i].message);
    }
    for (size_t i = 0; i < saved->origin_count; i++) {
        free((char *)saved->origins[i]->source_id);
        free(saved->origins[i]);
    }
    free(saved->origins);
    free(saved->events);
    free(saved->lines);
    relations_free(&saved->relations);
}
