#include "consumers/kafka/format/field.h"

#include <strings.h>

#include "runtime/entry/config.h"

#define UNAVAILABLE "\"__debezium_unavailable_value\""
#define UNAVAILABLE_BASE64 "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""
#define UNAVAILABLE_CODES                                                                          \
    "[95,95,100,101,98,101,122,105,117,109,95,117,110,97,118,97,105,108,97,98,108,101,95,118,97,"  \
    "108,117,101]"
#define EMPTY "\"\""

enum { OID_OID = 26, MONEY_OID = 790, VARBIT_OID = 1562, TEXT_OID = 25 };

/* A look-up takes the first entry that fits. */
static const struct form_traits {
    const char *type; /* Kafka Connect's */
    const char *name; /* of the logical type */
    const char *postgres;
    uint32_t oid;
    const char *zero;
} forms[FORM_COUNT] = {
    [FORM_ANY] = {"", NULL, "text", 0, "null"},
    [FORM_BOOLEAN] = {"boolean", NULL, "boolean", 16, "false"},
    [FORM_INT16] = {"int16", NULL, "smallint", 21, "0"},
    [FORM_INT32] = {"int32", NULL, "integer", 23, "0"},
    [FORM_INT64] = {"int64", NULL, "bigint", 20, "0"},
    [FORM_FLOAT] = {"float", NULL, "real", 700, "0.0"},
    [FORM_DOUBLE] = {"double", NULL, "double precision", 701, "0.0"},
    [FORM_STRING] = {"string", NULL, "text", TEXT_OID, EMPTY},
    [FORM_BYTES] = {"bytes", NULL, "bytea", 17, EMPTY},
    [FORM_NUMERIC] = {"string", NULL, "numeric", 1700, "\"0\""},
    [FORM_JSON] = {"string", "io.debezium.data.Json", "json", 114, EMPTY},
    [FORM_HSTORE] = {"string", "io.debezium.data.Json", "hstore", 0, "\"{}\""},
    [FORM_XML] = {"string", "io.debezium.data.Xml", "xml", 142, EMPTY},
    [FORM_UUID] = {"string", "io.debezium.data.Uuid", "uuid", 2950, EMPTY},
    [FORM_LTREE] = {"string", "io.debezium.data.Ltree", "ltree", 0, EMPTY},
    [FORM_TSVECTOR] = {"string", "io.debezium.data.Tsvector", "tsvector", 3614, EMPTY},
    [FORM_DATE] = {"int32", "io.debezium.time.Date", "date", 1082, "0"},
    [FORM_TIME_MS] = {"int32", "io.debezium.time.Time", "time(3) without time zone", 1083, "0"},
    [FORM_TIME_US] = {"int64", "io.debezium.time.MicroTime", "time without time zone", 1083, "0"},
    [FORM_ZONED_TIME] = {"string", "io.debezium.time.ZonedTime", "time with time zone", 1266,
                         "\"00:00:00Z\""},
    [FORM_TIMESTAMP_MS] = {"int64", "io.debezium.time.Timestamp", "timestamp(3) without time zone",
                           1114, "0"},
    [FORM_TIMESTAMP_US] = {"int64", "io.debezium.time.MicroTimestamp",
                           "timestamp without time zone", 1114, "0"},
    [FORM_ZONED_TIMESTAMP] = {"string", "io.debezium.time.ZonedTimestamp",
                              "timestamp with time zone", 1184, "\"1970-01-01T00:00:00Z\""},
    [FORM_INTERVAL] = {"int64", "io.debezium.time.MicroDuration", "interval", 1186, "0"},
    [FORM_BIT] = {"boolean", NULL, "bit(1)", 0, "false"},
    [FORM_BITS] = {"bytes", "io.debezium.data.Bits", "bit varying", 1560, EMPTY},
    [FORM_POINT] = {"struct", "io.debezium.data.geometry.Point", "point", 600,
                    "{\"x\":0.0,\"y\":0.0,\"wkb\":\"AQEAAAAAAAAAAAAAAAAAAAAAAAAA\",\"srid\":null}"},
    [FORM_DECIMAL] = {"bytes", "org.apache.kafka.connect.data.Decimal", "numeric", 1700,
                      "\"AA==\""},
    [FORM_VARIABLE_DECIMAL] = {"struct", "io.debezium.data.VariableScaleDecimal", "numeric", 1700,
                               "{\"scale\":0,\"value\":\"AA==\"}"},
};

struct relation *field_read_table(struct slice table, struct slice identities) {
    enum { MOST_BYTES = 2 << 20 };
    struct buffer encoded = {0};
    struct relation *relation = NULL;
    if (table.size && identities.size + table.size <= MOST_BYTES &&
        buffer_put_unbase64(&encoded, identities) && buffer_put_unbase64(&encoded, table))
        relation = relation_decode(buffer_slice(&encoded));
    buffer_free(&encoded);
    return relation;
}

bool column_is_blob(const struct column *column) {
    return strcasecmp(column->type, "BLOB") == 0;
}

static enum form form_of_kind(enum column_kind kind) {
    switch (kind) {
    case KIND_INTEGER:
        return FORM_INT64;
    case KIND_BYTES:
        return FORM_BYTES;
    case KIND_FLOAT:
        return FORM_DOUBLE;
    default:
        return FORM_STRING;
    }
}

/* An extension's type has no fixed OID, and may be in any schema. */
static bool is_extension(const struct column *column, enum form form) {
    const char *dot = strrchr(column->type, '.');
    const char *name = dot ? dot + 1 : column->type;
    return slice_equal((struct slice){name, strcspn(name, "[")}, slice_of(forms[form].postgres));
}

static enum form form_of_type(const struct column *column) {
    enum { JSONB_OID = 3802 };
    switch (column->base_type) {
    case OID_OID:
        return FORM_INT64;
    case MONEY_OID:
        return FORM_NUMERIC;
    case VARBIT_OID:
        return FORM_BITS;
    case JSONB_OID:
        return FORM_JSON;
    default:
        for (enum form form = 0; form < FORM_COUNT; form++)
            if (forms[form].oid == column->base_type)
                return form;
    }
    if (is_extension(column, FORM_HSTORE))
        return FORM_HSTORE;
    return is_extension(column, FORM_LTREE) ? FORM_LTREE : FORM_STRING;
}

static void apply_modifier(struct field *field, const struct column *column) {
    int32_t modifier = column->modifier;
    switch (field->form) {
    case FORM_TIME_MS:
    case FORM_TIMESTAMP_MS:
        if (modifier < 0 || modifier > 3)
            field->form = field->form == FORM_TIME_MS ? FORM_TIME_US : FORM_TIMESTAMP_US;
        break;
    case FORM_ZONED_TIMESTAMP:
        field->size = modifier < 0 || modifier > 6 ? 6 : modifier;
        break;
    case FORM_BITS:
        field->size = modifier < 0 ? INT32_MAX : modifier;
        field->form = modifier == 1 ? FORM_BIT : FORM_BITS;
        break;
    case FORM_NUMERIC:
        if (column->base_type == MONEY_OID)
            field->size = 2;
        else if (column->neutral.scale > 0)
            field->size = column->neutral.scale;
        break;
    default:
        break;
    }
}

struct field field_of_column(const struct column *column) {
    struct field field = {.form = FORM_STRING, .optional = !column->not_null && !column->key};
    if (column_is_dynamic(column)) {
        field.form = form_of_kind(column->neutral.kind);
    } else if (!column->masked) {
        field.form = form_of_type(column);
        field.is_array = column->is_array;
        field.default_is_call = column->default_is_call && !column->is_array;
        apply_modifier(&field, column);
    }
    return field;
}

static void write_type(struct json_writer *json, struct field field) {
    const struct form_traits *traits = &forms[field.form];
    json_text_field(json, "type", field.is_array ? "array" : traits->type);
    if (field.is_array) {
        JSON_KEY(json, "items");
        json_open(json, '{');
        write_type(json, (struct field){.form = field.form, .optional = true, .size = field.size});
        json_close(json, '}');
    } else if (field.form == FORM_POINT) {
        JSON_KEY(json, "fields");
        json_raw(json, slice_of("[{\"type\":\"double\",\"optional\":false,\"field\":\"x\"},"
                                "{\"type\":\"double\",\"optional\":false,\"field\":\"y\"},"
                                "{\"type\":\"bytes\",\"optional\":true,\"field\":\"wkb\"},"
                                "{\"type\":\"int32\",\"optional\":true,\"field\":\"srid\"}]"));
    }
    json_boolean_field(json, "optional", field.optional);
    if (field.is_array || !traits->name)
        return;
    json_text_field(json, "name", traits->name);
    json_integer_field(json, "version", 1);
    if (field.form == FORM_POINT)
        json_text_field(json, "doc", "Geometry (POINT)");
    if (field.form == FORM_BITS) {
        JSON_KEY(json, "parameters");
        buffer_printf(json_value(json), "{\"length\":\"%d\"}", field.size);
    }
}

/* For a default such as nextval() or now(), Debezium states a constant of the type; or NULL. A
 * reader puts a default in place of null, so a field that may be null has none. */
static const char *default_of(struct field field) {
    if (!field.default_is_call || field.optional)
        return NULL;
    switch (field.form) {
    case FORM_UUID:
        return "\"00000000-0000-0000-0000-000000000000\"";
    case FORM_ZONED_TIMESTAMP:
        return field.size == 6 ? "\"1970-01-01T00:00:00.000000Z\"" : NULL;
    case FORM_INT16:
    case FORM_INT32:
    case FORM_INT64:
    case FORM_DATE:
    case FORM_TIMESTAMP_MS:
    case FORM_TIMESTAMP_US:
        return "0";
    default:
        return NULL;
    }
}

void field_write_schema(struct json_writer *json, struct field field, const struct column *column) {
    json_open(json, '{');
    write_type(json, field);
    if (default_of(field)) {
        JSON_KEY(json, "default");
        json_raw(json, slice_of(default_of(field)));
    }
    if (column)
        json_text_field(json, "field", column->name);
    json_close(json, '}');
}

static enum form form_of_names(const char *type, const char *name) {
    static const struct {
        const char *name;
        enum form form;
    } of_connect[] = {
        {"org.apache.kafka.connect.data.Date", FORM_DATE},
        {"org.apache.kafka.connect.data.Time", FORM_TIME_MS},
        {"org.apache.kafka.connect.data.Timestamp", FORM_TIMESTAMP_MS},
    };
    for (size_t i = 0; name && i < COUNT_OF(of_connect); i++)
        if (strcmp(of_connect[i].name, name) == 0)
            return of_connect[i].form;
    for (enum form form = 0; name && form < FORM_COUNT; form++)
        if (forms[form].name && strcmp(forms[form].name, name) == 0)
            return form;
    for (enum form form = 0; type && form <= FORM_BYTES; form++)
        if (strcmp(forms[form].type, type) == 0)
            return form;
    return type && strcmp(type, "int8") == 0 ? FORM_INT16 : FORM_ANY;
}

struct field field_of_schema(const cJSON *schema) {
    enum { MOST_DIGITS = 16383 };
    const cJSON *items = json_get(schema, "items"), *type = items ? items : schema;
    const cJSON *parameters = json_get(type, "parameters");
    struct field field = {
        .form = form_of_names(json_get_text(type, "type"), json_get_text(type, "name")),
        .is_array = items,
        .optional = json_get_flag(schema, "optional"),
    };
    const char *size = json_get_text(parameters, field.form == FORM_BITS ? "length" : "scale");
    long number = size ? strtol(size, NULL, 10) : 0;
    field.size = number >= -MOST_DIGITS && number <= MOST_DIGITS ? (int32_t)number : 0;
    const char *declared = json_get_text(parameters, "__debezium.source.column.type");
    if (field.form == FORM_STRING && declared && strcasecmp(declared, "numeric") == 0)
        field.form = FORM_NUMERIC;
    return field;
}

struct column *field_add_column(struct relation *relation, const char *name, struct field field) {
    const struct form_traits *traits = &forms[forms[field.form].oid ? field.form : FORM_STRING];
    char *type = text_format("%s%s", traits->postgres, field.is_array ? "[]" : "");
    struct column *column = relation_add_column(relation, name, type);
    free(type);
    column->not_null = !field.optional;
    column->is_array = field.is_array;
    column->base_type = traits->oid;
    column->modifier = -1;
    if (field.form == FORM_ANY)
        column->neutral = (struct column_type){.kind = field.is_array ? KIND_ARRAY : KIND_ANY};
    else
        column->neutral = column_type_of_postgres(traits->oid, -1, field.is_array);
    return column;
}

const char *field_unavailable(struct field field) {
    switch (field.form) {
    case FORM_INT32:
    case FORM_INT64:
        return field.is_array ? UNAVAILABLE_CODES : NULL;
    case FORM_UUID:
        return field.is_array ? "[\"b68a35a7-17ad-35b3-af2a-ae46edb4545a\"]" : NULL;
    case FORM_BYTES:
    case FORM_BITS:
    case FORM_DECIMAL:
        return field.is_array ? "[" UNAVAILABLE_BASE64 "]" : UNAVAILABLE_BASE64;
    case FORM_HSTORE:
        if (!field.is_array)
            return "\"{\\\"__debezium_unavailable_value\\\":\\\"__debezium_unavailable_value\\\"}"
                   "\"";
        break;
    default:
        if (field.form != FORM_ANY && strcmp(forms[field.form].type, "string") != 0)
            return NULL;
    }
    return field.is_array ? "[" UNAVAILABLE "]" : UNAVAILABLE;
}

void field_write_absent(struct json_writer *json, struct field field) {
    if (field.optional)
        json_null(json);
    else if (default_of(field))
        json_raw(json, slice_of(default_of(field)));
    else if (field.is_array)
        json_raw(json, slice_of("[]"));
    else if (field.form == FORM_NUMERIC && field.size > 0)
        buffer_printf(json_value(json), "\"0.%0*d\"", field.size, 0);
    else
        json_raw(json, slice_of(forms[field.form].zero));
}

struct slice numeric_respell(struct slice text, enum numeric_spelling from) {
    static const char *const names[][2] = {
        {"NaN", "NAN"}, {"Infinity", "POSITIVE_INFINITY"}, {"-Infinity", "NEGATIVE_INFINITY"}};
    for (size_t i = 0; i < COUNT_OF(names) && text.size && text.data[text.size - 1] > '9'; i++)
        if (slice_equal(text, slice_of(names[i][from])))
            return slice_of(names[i][!from]);
    return text;
}
