#include "consumers/kafka/format/layout.h"

#define FIELD(type, optional, name)                                                                \
    "{\"type\":\"" type "\",\"optional\":" #optional ",\"field\":\"" name "\"}"

// clang-format off
static const char envelope_fields[] =
    "{\"type\":\"struct\",\"fields\":["
        FIELD("string", false, "version") ","
        FIELD("string", false, "connector") ","
        FIELD("string", false, "name") ","
        FIELD("int64", false, "ts_ms") ","
        "{\"type\":\"string\",\"optional\":true,\"name\":\"io.debezium.data.Enum\",\"version\":1,"
        "\"parameters\":{\"allowed\":\"true,first,first_in_data_collection,"
        "last_in_data_collection,last,false,incremental\"},"
        "\"default\":\"false\",\"field\":\"snapshot\"},"
        FIELD("string", false, "db") ","
        FIELD("string", true, "sequence") ","
        FIELD("int64", true, "ts_us") ","
        FIELD("int64", true, "ts_ns") ","
        FIELD("string", false, "schema") ","
        FIELD("string", false, "table") ","
        FIELD("int64", true, "txId") ","
        FIELD("int64", true, "lsn") ","
        FIELD("int64", true, "xmin") ","
        FIELD("string", true, "origin") ","
        FIELD("int64", true, "origin_lsn")
    "],\"optional\":false,\"name\":\"io.debezium.connector.postgresql.Source\",\"version\":1,"
    "\"field\":\"source\"},"
    "{\"type\":\"struct\",\"fields\":["
        FIELD("string", false, "id") ","
        FIELD("int64", false, "total_order") ","
        FIELD("int64", false, "data_collection_order")
    "],\"optional\":true,\"name\":\"event.block\",\"version\":1,\"field\":\"transaction\"},"
    FIELD("string", false, "op") ","
    FIELD("int64", true, "ts_ms") ","
    FIELD("int64", true, "ts_us") ","
    FIELD("int64", true, "ts_ns");
// clang-format on

/* The primary key, unless deletes would not carry it: then the replica identity. */
static void choose_key(struct layout *layout) {
    const struct relation *relation = layout->relation;
    bool is_carried = true;
    for (const struct column *key; (key = relation_key(relation, layout->key_count + 1));) {
        layout->key[layout->key_count++] = (size_t)(key - relation->columns);
        is_carried &= key->identity;
    }
    for (size_t i = 0, count = 0; i < relation->column_count && !is_carried; i++) {
        if (relation->columns[i].identity) {
            layout->key[count++] = i;
            layout->key_count = count;
        }
    }
}

static void open_struct(struct json_writer *json) {
    json_open(json, '{');
    json_text_field(json, "type", "struct");
    JSON_KEY(json, "fields");
    json_open(json, '[');
}

static void name_struct(struct json_writer *json, const struct layout *layout, const char *suffix,
                        bool optional) {
    json_close(json, ']');
    json_boolean_field(json, "optional", optional);
    JSON_KEY(json, "name");
    buffer_printf(json_value(json), "\"%s.%s\"", layout->topic, suffix);
}

static struct json_writer open_wrapper(struct buffer *out) {
    out->size = 0;
    buffer_put_text(out, "{\"schema\":");
    struct json_writer json = {.out = out};
    open_struct(&json);
    return json;
}

static void write_schemas(struct layout *layout) {
    const struct relation *relation = layout->relation;
    struct json_writer json = open_wrapper(&layout->key_start);
    for (size_t i = 0; i < layout->key_count; i++) {
        struct field field = layout->fields[layout->key[i]];
        field.optional = false;
        field_write_schema(&json, field, &relation->columns[layout->key[i]]);
    }
    name_struct(&json, layout, "Key", false);
    buffer_put_text(json.out, "},\"payload\":");

    json = open_wrapper(&layout->value_start);
    for (int image = 0; image < 2; image++) {
        open_struct(&json);
        for (size_t i = 0; i < relation->column_count; i++)
            field_write_schema(&json, layout->fields[i], &relation->columns[i]);
        name_struct(&json, layout, "Value", true);
        json_text_field(&json, "field", image ? "after" : "before");
        json_close(&json, '}');
    }
    json_raw(&json, slice_of(envelope_fields));
    name_struct(&json, layout, "Envelope", false);
    buffer_put_text(json.out, ",\"version\":2},\"payload\":");
}

static void write_source_text(struct layout *layout) {
    const struct publisher *publisher = layout->publisher;
    struct json_writer json = {.out = &layout->source_text[0], .needs_comma = true};
    JSON_KEY(&json, "source");
    json_open(&json, '{');
    json_text_field(&json, "version", MOONTAIL_VERSION);
    json_text_field(&json, "connector", publisher->connector);
    json_text_field(&json, "name", publisher->topic_prefix);
    JSON_KEY(&json, "ts_ms");

    json = (struct json_writer){.out = &layout->source_text[1], .needs_comma = true};
    json_text_field(&json, "db", publisher->database ? publisher->database : "");
    JSON_KEY(&json, "sequence");

    json = (struct json_writer){.out = &layout->source_text[2], .needs_comma = true};
    json_text_field(&json, "schema", layout->relation->schema);
    json_text_field(&json, "table", layout->relation->table);
    JSON_KEY(&json, "txId");
}

static void write_headers(struct layout *layout) {
    struct buffer plain = {0}, whole = {0};
    relation_encode_plain(layout->relation, &plain);
    relation_encode(layout->relation, &whole);
    buffer_put_base64(&layout->table_header, buffer_slice(&plain));
    buffer_put_base64(&layout->identities_header,
                      (struct slice){whole.data, whole.size - plain.size});
    buffer_free(&plain);
    buffer_free(&whole);
}

struct layout *layout_create(const struct publisher *publisher, struct relation *relation,
                             char *topic) {
    struct layout *layout = memory_alloc(sizeof *layout);
    *layout = (struct layout){
        .publisher = publisher,
        .relation = relation_retain(relation),
        .topic = topic,
        .fields = memory_alloc((relation->column_count + 1) * sizeof *layout->fields),
        .key = memory_alloc((relation->column_count + 1) * sizeof *layout->key),
    };
    for (size_t i = 0; i < relation->column_count; i++)
        layout->fields[i] = field_of_column(&relation->columns[i]);
    choose_key(layout);
    write_source_text(layout);
    if (publisher->schemas)
        write_schemas(layout);
    write_headers(layout);
    return layout;
}

void layout_destroy(struct layout *layout) {
    if (!layout)
        return;
    relation_release(layout->relation);
    free(layout->topic);
    free(layout->fields);
    free(layout->key);
    buffer_free(&layout->table_header);
    buffer_free(&layout->identities_header);
    for (size_t i = 0; i < COUNT_OF(layout->source_text); i++)
        buffer_free(&layout->source_text[i]);
    buffer_free(&layout->key_start);
    buffer_free(&layout->value_start);
    free(layout);
}

static enum form form_of_tag(enum value_tag tag) {
    switch (tag) {
    case VALUE_INTEGER:
        return FORM_INT64;
    case VALUE_FLOAT:
        return FORM_DOUBLE;
    case VALUE_TEXT:
        return FORM_STRING;
    case VALUE_BYTES:
        return FORM_BYTES;
    default:
        return FORM_ANY;
    }
}

static enum form form_of_both(enum value_tag before, enum value_tag after, enum form otherwise) {
    enum form old = form_of_tag(before), new = form_of_tag(after);
    if (old == FORM_ANY)
        return new == FORM_ANY ? otherwise : new;
    return new == FORM_ANY || new == old ? old : FORM_STRING;
}

void layout_fit(struct layout *layout, struct slice before, struct slice after) {
    struct bytes old_row = bytes_of(before), new_row = bytes_of(after);
    bool changed = false;
    for (size_t i = 0; i < layout->relation->column_count; i++) {
        struct field *field = &layout->fields[i], was = *field;
        enum value_tag old = before.data ? value_read(&old_row).tag : VALUE_UNSENT;
        enum value_tag new = after.data ? value_read(&new_row).tag : VALUE_UNSENT;
        field->optional |= old == VALUE_NULL || new == VALUE_NULL;
        if (column_is_dynamic(&layout->relation->columns[i]))
            field->form = form_of_both(old, new, field->form);
        changed |= field->optional != was.optional || field->form != was.form;
    }
    if (changed && layout->publisher->schemas)
        write_schemas(layout);
}
