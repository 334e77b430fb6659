/* How a column travels in Debezium's JSON: its Kafka Connect type, and the stand-ins for values
 * that the database did not send. Everything in this folder may run on any thread. */
#pragma once

#include <cjson/cJSON.h>

#include "data/value/relation.h"
#include "data/value/value.h"

/* Two headers carry what Debezium's format cannot, both in base64. The first is the table, as
 * relation_encode_plain writes it. The second is only there when a value does not survive the
 * format, and holds for each such value: varint (2 * column + 1 if it is in `after`), the encoded
 * value. */
#define HEADER_TABLE "__moontail.table"
#define HEADER_EXACT "__moontail.exact"
/* What relation_encode writes before that, in base64: identities and engine-neutral types. It is a
 * header of its own because a 0.1.0 reader would take the two together for damage. */
#define HEADER_IDENTITIES "__moontail.identities"
/* On a tombstone, which has no `source` to say it: the prefix of its topic. */
#define HEADER_PREFIX "__moontail.prefix"
/* The replication slot that a row came through. Shards of one table can share a topic. */
#define HEADER_SLOT "__moontail.slot"

/* In a compacted topic, a truncate is a tombstone for each row, and then a `t` with a key of its
 * own and a tombstone for that key. This header says which a message is, and of the last two
 * whether the tombstones covered every row. */
#define HEADER_TRUNCATE "__moontail.truncate"
#define TRUNCATE_ROW "row"
#define TRUNCATE_COMPLETE "complete"
#define TRUNCATE_PARTIAL "partial"

/* A message's `op`, for each op from OP_INSERT to OP_SNAPSHOT. */
#define OP_LETTERS "cudtr"

/* From FORM_DATE on, the value model has text that differs from what is in the message. */
enum form {
    FORM_ANY, /* no type is known: a value is what its JSON says */
    FORM_BOOLEAN,
    FORM_INT16,
    FORM_INT32,
    FORM_INT64,
    FORM_FLOAT,
    FORM_DOUBLE,
    FORM_STRING,
    FORM_BYTES,
    FORM_NUMERIC,
    FORM_JSON,
    FORM_HSTORE,
    FORM_XML,
    FORM_UUID,
    FORM_LTREE,
    FORM_TSVECTOR,
    FORM_DATE,
    FORM_TIME_MS,
    FORM_TIME_US,
    FORM_ZONED_TIME,
    FORM_TIMESTAMP_MS,
    FORM_TIMESTAMP_US,
    FORM_ZONED_TIMESTAMP,
    FORM_INTERVAL,
    FORM_BIT,
    FORM_BITS,
    FORM_POINT,
    FORM_DECIMAL, /* these two are only read: decimal.handling.mode=precise */
    FORM_VARIABLE_DECIMAL,
    FORM_COUNT,
};

struct field {
    enum form form;
    bool is_array;
    bool optional;
    bool default_is_call; /* as in struct column */
    int32_t size;         /* the length of bits, or the digits after the point */
};

/* A SQLite column, whose values each have their own type whatever its kind. */
static inline bool column_is_dynamic(const struct column *column) {
    return !column->base_type && !column->masked;
}

/* The table that HEADER_TABLE and HEADER_IDENTITIES describe; NULL if they are missing or damaged.
 */
struct relation *field_read_table(struct slice table, struct slice identities);

bool column_is_blob(const struct column *column);

/* For a dynamic column, the field that its declared type suggests. */
struct field field_of_column(const struct column *column);
/* Writes a column's entry in the `fields` of a struct's schema, or with NULL a lone value's. */
void field_write_schema(struct json_writer *json, struct field field, const struct column *column);

/* The field that such an entry describes. */
struct field field_of_schema(const cJSON *schema);
/* Adds a column of the Postgres type that is nearest to the field. */
struct column *field_add_column(struct relation *relation, const char *name, struct field field);

/* The JSON that stands for a TOASTed value that was not sent; NULL if the type has none. */
const char *field_unavailable(struct field field);
/* Writes what stands for a column that an old row does not carry: null, or the type's zero. */
void field_write_absent(struct json_writer *json, struct field field);

/* Postgres and Debezium spell NaN and the infinities of `numeric` differently. */
enum numeric_spelling { NUMERIC_OF_POSTGRES, NUMERIC_OF_DEBEZIUM };
/* The other spelling of such a value; a number stays as it is. */
struct slice numeric_respell(struct slice text, enum numeric_spelling from);
