#include "consumers/kafka/format/parse.h"

#include "consumers/kafka/format/members.h"
#include "consumers/kafka/format/rows.h"
#include "consumers/kafka/names.h"

struct topic {
    struct shape shape;
    uint64_t judged; /* the serial of the relation that `is_wanted` is about */
    bool is_wanted;
    /* The last wrapper up to its payload, and the schema in that. Most messages repeat it. */
    struct buffer opening;
    struct slice schema;
};

struct parser {
    const char *topic_prefix;
    const struct input_options *options;
    struct names topics;
    struct rows rows;
};

enum { SCHEMA, PAYLOAD, OP, BEFORE, AFTER, SOURCE, PART_COUNT };
static const char *const part_names[] = {"schema", "payload", "op", "before", "after", "source", 0};

enum { NAME, SCHEMA_NAME, TABLE_NAME, TX_ID, LSN, TS_MS, TS_US, SEQUENCE, SOURCE_COUNT };
static const char *const source_names[] = {"name",  "schema", "table",    "txId", "lsn",
                                           "ts_ms", "ts_us",  "sequence", NULL};

struct parser *parser_create(const char *topic_prefix, const struct input_options *options) {
    struct parser *parser = memory_alloc(sizeof *parser);
    *parser = (struct parser){.topic_prefix = topic_prefix, .options = options};
    return parser;
}

static void free_topic(void *data) {
    struct topic *topic = data;
    shape_free(&topic->shape);
    buffer_free(&topic->opening);
    free(topic);
}

void parser_destroy(struct parser *parser) {
    names_free(&parser->topics, free_topic);
    rows_free(&parser->rows);
    free(parser);
}

static struct topic *find_topic(struct parser *parser, const char *name) {
    struct named *named = names_get(&parser->topics, name);
    if (!named->value)
        named->value = memory_alloc(sizeof(struct topic));
    return named->value;
}

/* The topics of the prefix "shop.eu" look like those of "shop". */
static bool is_of_longer_prefix(const struct parser *parser, const char *topic, struct slice name) {
    return name.size > strlen(parser->topic_prefix) && strlen(topic) > name.size &&
           memcmp(topic, name.data, name.size) == 0 && topic[name.size] == '.';
}

static struct slice unwrap_key(struct slice key) {
    struct slice parts[PART_COUNT];
    struct error *error = members_pick(key, part_names, parts);
    if (error) {
        error_free(error);
        return (struct slice){0};
    }
    bool is_wrapped = parts[SCHEMA].data && *parts[SCHEMA].data == '{';
    return is_wrapped ? parts[PAYLOAD] : key;
}

static struct description describe_native(const struct message *message) {
    return (struct description){.table_header = message->table_header,
                                .identities_header = message->identities_header};
}

static struct description describe(const struct parser *parser, const struct message *message,
                                   const struct slice *parts, const struct slice *source) {
    if (message->table_header.size)
        return describe_native(message);
    struct description description = {
        .schema_name = members_unquote(source[SCHEMA_NAME]),
        .table_name = members_unquote(source[TABLE_NAME]),
        .schema = parts[SCHEMA],
        .key = unwrap_key(message->key),
    };
    description.row = parts[AFTER].data    ? parts[AFTER]
                      : parts[BEFORE].data ? parts[BEFORE]
                                           : description.key;
    const char *rest = message->topic + strlen(parser->topic_prefix) + 1;
    size_t dot = strcspn(rest, ".");
    if (!description.schema_name.data)
        description.schema_name = (struct slice){rest, dot};
    if (!description.table_name.data)
        description.table_name = slice_of(rest + dot + (rest[dot] == '.'));
    return description;
}

static uint64_t number_or_zero(struct slice json) {
    int64_t number;
    return decode_integer(json, &number) && number > 0 ? (uint64_t)number : 0;
}

static void read_source(const struct slice *source, bool is_native, struct event *event) {
    const uint64_t year_10000_ms = 253402300800000;
    uint64_t us = number_or_zero(source[TS_US]), ms = number_or_zero(source[TS_MS]);
    event->lsn = number_or_zero(source[LSN]);
    event->transaction = (struct transaction){
        .position = event->lsn,
        .xid = number_or_zero(source[TX_ID]),
        .time_us = (int64_t)(us ? us % (year_10000_ms * 1000) : ms % year_10000_ms * 1000),
    };
    /* moontail's `sequence` starts with the commit's position: "[\"123\",… */
    struct slice sequence = members_unquote(source[SEQUENCE]);
    if (is_native && sequence.size > 3 && sequence.data[1] == '\\')
        event->transaction.position = strtoull(sequence.data + 3, NULL, 10);
    if (event->op == OP_SNAPSHOT) /* Debezium names the transaction that read the row */
        event->transaction.xid = 0;
}

static struct error *read_rows(struct parser *parser, const struct shape *shape,
                               const struct message *message, const struct slice *parts,
                               struct event *event) {
    bool exact = parser->options->exact, is_delete = event->op == OP_DELETE;
    struct slice before = parts[BEFORE];
    if (is_delete && !before.data)
        before = unwrap_key(message->key);
    if (!(is_delete ? before.data : parts[AFTER].data))
        return error_new(ERROR_INVALID, "it has no `%s`", is_delete ? "before" : "after");
    TRY(rows_begin(&parser->rows, shape, message->exact_header));
    if (before.data && (is_delete || event->op == OP_UPDATE))
        TRY(rows_read(&parser->rows, shape, IMAGE_BEFORE, before, exact && is_delete,
                      &event->before));
    if (is_delete)
        return NULL;
    TRY(rows_read(&parser->rows, shape, IMAGE_AFTER, parts[AFTER], false, &event->after));
    if (event->op != OP_INSERT || !row_has_unchanged(event->after))
        return NULL;
    /* The second half of a key change. moontail lacks a value only if the row has gone since. */
    event->op = OP_UPDATE;
    if (!exact || shape->is_native)
        return NULL;
    return error_new(ERROR_INVALID,
                     "it moves a row of %s to a new key without its TOASTed values; copy that row "
                     "by hand, and set the table's REPLICA IDENTITY to FULL",
                     shape->relation->name);
}

static void keep_opening(struct topic *topic, struct slice value, const struct slice *parts) {
    struct slice schema = parts[SCHEMA];
    if (!schema.data || schema.data > parts[PAYLOAD].data)
        return;
    buffer_clear(&topic->opening);
    buffer_put(&topic->opening, value.data, (size_t)(parts[PAYLOAD].data - value.data));
    topic->schema = (struct slice){topic->opening.data + (schema.data - value.data), schema.size};
}

/* Reads only the payload of a change that has the same wrapper as the last. */
static bool unwrap_repeat(const struct topic *topic, struct slice value, struct slice *parts) {
    size_t size = topic->opening.size;
    if (!size || value.size <= size || value.data[value.size - 1] != '}' ||
        memcmp(value.data, topic->opening.data, size) != 0)
        return false;
    struct slice payload = {value.data + size, value.size - size - 1};
    struct error *error = members_pick(payload, part_names, parts);
    bool is_change = !error && parts[OP].data;
    error_free(error);
    parts[SCHEMA] = topic->schema;
    return is_change;
}

/* Leaves OP missing for a tombstone. */
static struct error *unwrap_value(struct topic *topic, struct slice value, struct slice *parts) {
    if (unwrap_repeat(topic, value, parts))
        return NULL;
    TRY(error_wrap(members_pick(value, part_names, parts), "it is not JSON"));
    struct slice schema = parts[SCHEMA];
    if (parts[PAYLOAD].data) {
        keep_opening(topic, value, parts);
        TRY(members_pick(parts[PAYLOAD], part_names, parts));
    }
    parts[SCHEMA] = schema;
    if (parts[OP].data || slice_equal(value, slice_of("null")))
        return NULL;
    struct members members;
    for (members_open(&members, value); members_next(&members);)
        if (slice_equal(members.name, slice_of("payload")) && *members.value.data == 'n')
            return NULL;
    return error_new(ERROR_INVALID, "it has no `op`, so it is no change in Debezium's format");
}

static bool is_wanted(const struct parser *parser, struct topic *topic) {
    const struct input_options *options = parser->options;
    const struct relation *relation = topic->shape.relation;
    if (topic->judged != relation->serial)
        topic->is_wanted = !options->wants || options->wants(options->data, relation);
    topic->judged = relation->serial;
    return topic->is_wanted;
}

/* A tombstone follows the message that it belongs to, and then tells nothing new. But compaction
 * can leave it alone, and a truncate in a compacted topic sends nothing else for its rows. A sink
 * gets a delete. A projection needs more of an old row than its key, so it gets a truncate, at
 * which it rebuilds. */
static struct error *parse_tombstone(struct parser *parser, struct topic *topic,
                                     const struct message *message, struct event *event) {
    bool exact = parser->options->exact;
    bool is_swept = slice_equal(message->truncate_header, slice_of(TRUNCATE_ROW));
    if (!message->table_header.size || (is_swept ? !exact : message->follows_removal))
        return NULL;
    if ((!exact && message->is_covered) ||
        is_of_longer_prefix(parser, message->topic, message->prefix_header))
        return NULL;
    struct description description = describe_native(message);
    TRY(shape_update(&topic->shape, &description));
    if (!is_wanted(parser, topic))
        return NULL;
    event->relation = topic->shape.relation;
    event->transaction.time_us = message->time_us;
    if (!exact || (message->truncate_header.size && !is_swept)) {
        event->op = OP_TRUNCATE;
        return NULL;
    }
    event->op = OP_DELETE;
    return read_rows(parser, &topic->shape, message, (struct slice[PART_COUNT]){0}, event);
}

struct error *parse_message(struct parser *parser, const struct message *message,
                            struct event *event) {
    *event = (struct event){0};
    struct slice parts[PART_COUNT] = {0}, source[SOURCE_COUNT];
    struct topic *topic = find_topic(parser, message->topic);
    if (parser->options->exact &&
        slice_equal(message->truncate_header, slice_of(TRUNCATE_COMPLETE)))
        return NULL; /* each of its rows has come as a delete */
    if (!message->value.size)
        return parse_tombstone(parser, topic, message, event);
    TRY(unwrap_value(topic, slice_without_bom(message->value), parts));
    if (!parts[OP].data)
        return NULL;
    TRY(members_pick(parts[SOURCE], source_names, source));
    if (is_of_longer_prefix(parser, message->topic, members_unquote(source[NAME])))
        return NULL;
    struct description description = describe(parser, message, parts, source);
    TRY(shape_update(&topic->shape, &description));
    if (!is_wanted(parser, topic))
        return NULL;

    static const char letters[] = OP_LETTERS;
    struct slice op = members_unquote(parts[OP]);
    const char *letter = op.size == 1 ? strchr(letters, *op.data) : NULL;
    if (!letter)
        return error_new(ERROR_INVALID, "its `op` is not one of r, c, u, d and t");
    if (parser->options->exact && !parts[SCHEMA].data)
        return error_new(ERROR_INVALID, "it has no {schema, payload} wrapper, which a sink needs; "
                                        "turn `schemas` on where it is written");
    event->op = (enum op)(letter - letters);
    /* Compaction has removed versions of rows, and a projection cannot tell what those touched.
     * Other producers leave holes with their transactions. */
    if (!parser->options->exact && topic->shape.is_native && message->follows_hole &&
        !message->is_covered)
        event->op = OP_TRUNCATE;
    event->relation = topic->shape.relation;
    read_source(source, topic->shape.is_native, event);
    return event->op == OP_TRUNCATE ? NULL
                                    : read_rows(parser, &topic->shape, message, parts, event);
}
