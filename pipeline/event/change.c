#include "pipeline/event/change.h"

#include "data/value/value_json.h"
#include "pipeline/event/actor.h"
#include "pipeline/event/epoch.h"
#include "pipeline/event/message.h"
#include "pipeline/event/table_change.h"
#include "runtime/base/clock.h"

static char *put_hex(char *at, uint64_t value) {
    int count = value ? (67 - __builtin_clzll(value)) / 4 : 1;
    for (int i = count - 1; i >= 0; i--, value >>= 4)
        at[i] = "0123456789ABCDEF"[value & 15];
    at[count] = '\0';
    return at + count;
}

struct slice lsn_format(char text[POSITION_TEXT_SIZE], uint64_t lsn) {
    char *at = put_hex(text, lsn >> 32);
    *at++ = '/';
    return (struct slice){text, (size_t)(put_hex(at, lsn & UINT32_MAX) - text)};
}

/* A transaction is named for the sequence and the epoch of its first event, and a snapshot for its
 * time. */
struct slice transaction_format(char text[POSITION_TEXT_SIZE], uint32_t journal,
                                const struct event *event) {
    text[0] = event->in_snapshot ? 's' : 't';
    char *end = put_hex(text + 1, event->in_snapshot ? (uint64_t)event->transaction.time_us
                                                     : event->sequence - event->ordinal);
    uint64_t epoch = event->in_snapshot ? 0 : epoch_of(journal, event->sequence);
    if (epoch) {
        *end++ = '-';
        end = put_hex(end, epoch);
    }
    return (struct slice){text, (size_t)(end - text)};
}

static void write_names(struct json_writer *json, const struct relation *relation) {
    JSON_KEY(json, "schema");
    json_text(json, relation->schema);
    JSON_KEY(json, "table");
    json_text(json, relation->table);
    JSON_KEY(json, "relation");
    json_text(json, relation->name);
}

static void write_number(struct json_writer *json, const char *key, int64_t number) {
    json_raw_key(json, slice_of(key));
    json_integer(json, number);
}

static void write_details(struct json_writer *json, const struct column *column) {
    struct column_type type = column->neutral;
    write_number(json, "\"id\":", column->id);
    JSON_KEY(json, "kind");
    json_text(json, column_kind_name(type.kind));
    if (type.kind == KIND_ARRAY)
        json_text_field(json, "element", column_kind_name(type.element));
    if (type.precision)
        write_number(json, "\"precision\":", type.precision);
    if (column_type_has_scale(type))
        write_number(json, "\"scale\":", type.scale);
    if (column->not_null)
        json_boolean_field(json, "not_null", true);
    if (column->deferrable)
        json_boolean_field(json, "deferrable", true);
}

static void write_table(struct json_writer *json, const struct relation *relation,
                        enum columns_form form) {
    JSON_KEY(json, "primary_key");
    json_open(json, '[');
    const struct column *key;
    for (unsigned key_ordinal = 1; (key = relation_key(relation, key_ordinal)); key_ordinal++)
        json_text(json, key->name);
    json_close(json, ']');
    if (form == COLUMNS_NONE)
        return;
    bool by_key = relation_identified_by_key(relation);
    JSON_KEY(json, "columns");
    json_open(json, '[');
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        json_open(json, '{');
        JSON_KEY(json, "name");
        json_raw(json, (struct slice){column->json_key.data, column->json_key.size - 1});
        JSON_KEY(json, "type");
        json_text(json, column->type);
        if (form == COLUMNS_FULL)
            write_details(json, column);
        if (column->masked)
            json_boolean_field(json, "masked", true);
        if (column->identity && !by_key)
            json_boolean_field(json, "identity", true);
        json_close(json, '}');
    }
    json_close(json, ']');
}

/* Adds the field `unchanged`, if the event has such columns. */
static void change_write_unchanged(struct json_writer *json, const struct event *event) {
    if (event->op != OP_UPDATE || !row_has_unchanged(event->after))
        return;
    JSON_KEY(json, "unchanged");
    json_open(json, '[');
    for (struct unchanged walk = unchanged_in(event->after); unchanged_next(&walk);)
        json_text(json, event->relation->columns[walk.column].name);
    json_close(json, ']');
}

/* For text of our own making, which needs no escapes. */
static inline void write_clean(struct json_writer *json, struct slice text) {
    buffer_put_byte(json_value(json), '"');
    buffer_put(json->out, text.data, text.size);
    buffer_put_byte(json->out, '"');
}

static void write_positions(struct json_writer *json, const struct origin *origin,
                            const struct event *event) {
    char text[CURSOR_TEXT_SIZE];
    JSON_KEY(json, "cursor");
    write_clean(json, cursor_format(text, cursor_of_event(origin->journal, event)));
    JSON_KEY(json, "transaction");
    write_clean(json, transaction_format(text, origin->journal, event));
    JSON_KEY(json, "commit_time");
    write_clean(json, clock_format(text, event->transaction.time_us, CLOCK_TRIMMED));
    if (origin->has_lsn && event->transaction.position) {
        JSON_KEY(json, "lsn");
        write_clean(json, lsn_format(text, change_lsn(event)));
        JSON_KEY(json, "commit_lsn");
        write_clean(json, lsn_format(text, event->transaction.position));
    }
    if (event->transaction.xid) {
        JSON_KEY(json, "xid");
        json_integer(json, (int64_t)event->transaction.xid);
    }
}

static void write_actor(struct json_writer *json, struct slice context) {
    struct actor actor;
    if (actor_read(context, &actor) && actor.type.data)
        actor_write_json(json, &actor);
}

static void write_message(struct json_writer *json, const struct event *event) {
    struct message message = message_of(event);
    JSON_KEY(json, "prefix");
    json_string(json, message.prefix);
    JSON_KEY(json, "content");
    json_string(json, message.content);
    JSON_KEY(json, "content_base64");
    json_base64(json, message.content);
    json_boolean_field(json, "transactional", message.transactional);
}

static void write_table_change(struct json_writer *json, const struct event *event) {
    struct table_change change = table_change_of(event);
    json_integer_field(json, "table_id", (int64_t)event->relation->table_id);
    if (event->previous) {
        JSON_KEY(json, "previous");
        json_open(json, '{');
        write_names(json, event->previous);
        json_integer_field(json, "table_id", (int64_t)event->previous->table_id);
        write_table(json, event->previous, COLUMNS_FULL);
        json_close(json, '}');
    }
    if (event->dropped)
        json_boolean_field(json, "dropped", true);
    if (change.uncaptured)
        json_boolean_field(json, "uncaptured", true);
    json_text_field(json, "rows", rows_effect_name(change.rows));
    if (change.reason.size) {
        JSON_KEY(json, "reason");
        json_string(json, change.reason);
    }
    if (change.bounds.size) {
        JSON_KEY(json, "bounds");
        json_embed(json, change.bounds);
    }
}

static void write_source(struct json_writer *json, const struct origin *origin) {
    JSON_KEY(json, "source");
    json_text(json, origin->source_id);
    JSON_KEY(json, "source_id");
    json_text(json, origin->source_id);
    JSON_KEY(json, "generation");
    buffer_put_byte(json_value(json), '"');
    buffer_put_integer(json->out, (int64_t)origin->generation);
    buffer_put_byte(json->out, '"');
}

struct table_text {
    struct buffer names, source, definition;
};

/* `known` is NULL, or has the text of the fields that the table's changes share. A field that is
 * added here also takes its place in the list in consumers/sink/batch_json.c. */
static void write_change(struct json_writer *json, const struct origin *origin,
                         const struct event *event, const struct table_text *known) {
    const struct relation *relation = event->relation;
    json_open(json, '{');
    JSON_KEY(json, "op");
    write_clean(json, slice_of(op_name(event->op)));
    if (known)
        json_raw(json, buffer_slice(&known->names));
    else
        write_names(json, relation);
    if (event->op == OP_SCHEMA)
        write_table_change(json, event);
    if (event->op == OP_MESSAGE)
        write_message(json, event);
    if (event->before.data) {
        JSON_KEY(json, "before");
        row_write_json(json, relation, event->before);
    }
    if (event->after.data) {
        JSON_KEY(json, "after");
        row_write_json(json, relation, event->after);
    }
    change_write_unchanged(json, event);
    if (known)
        json_raw(json, buffer_slice(&known->source));
    else
        write_source(json, origin);
    write_positions(json, origin, event);
    if (event->transaction.context.size)
        write_actor(json, event->transaction.context);
    if (known)
        json_raw(json, buffer_slice(&known->definition));
    else
        write_table(json, relation, COLUMNS_FULL);
    if (change_ends_transaction(event))
        json_boolean_field(json, "ends_transaction", true);
    json_close(json, '}');
}

void change_write_json(struct json_writer *json, const struct origin *origin,
                       const struct event *event) {
    write_change(json, origin, event, NULL);
}

void change_writer_put(struct change_writer *writer, struct json_writer *json,
                       const struct event *event) {
    const struct relation *relation = event->relation;
    struct table_text *known = map_cache_find(&writer->tables, relation->serial);
    if (!known) {
        known = map_cache_add(&writer->tables, relation->serial, sizeof *known);
        known->names.size = known->source.size = known->definition.size = 0;
        write_names(&(struct json_writer){.out = &known->names}, relation);
        write_source(&(struct json_writer){.out = &known->source}, writer->origin);
        write_table(&(struct json_writer){.out = &known->definition}, relation, writer->columns);
    }
    write_change(json, writer->origin, event, known);
}

void change_writer_free(struct change_writer *writer) {
    MAP_EACH (struct table_text, known, &writer->tables.map) {
        buffer_free(&known->names);
        buffer_free(&known->source);
        buffer_free(&known->definition);
    }
    map_cache_clear(&writer->tables);
}
