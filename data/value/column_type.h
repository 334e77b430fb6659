/* A column's type in terms that belong to no engine. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Stored in journals: never renumber. */
enum column_kind {
    KIND_ANY = 0,   /* the database lets it hold values of any kind */
    KIND_OTHER = 1, /* a type of the engine's own, whose values come as text */
    KIND_BOOLEAN = 2,
    KIND_INTEGER = 3, /* the precision is in bits */
    KIND_FLOAT = 4,   /* the same */
    KIND_DECIMAL = 5, /* the precision and the scale are in digits */
    KIND_TEXT = 6,    /* the precision is the most characters */
    KIND_BYTES = 7,
    KIND_DATE = 8,
    KIND_TIME = 9,
    KIND_TIMETZ = 10,
    KIND_TIMESTAMP = 11,
    KIND_TIMESTAMPTZ = 12,
    KIND_INTERVAL = 13,
    KIND_UUID = 14,
    KIND_JSON = 15,
    KIND_ARRAY = 16, /* the precision and the scale are its elements' */
    KIND_COUNT,
};

struct column_type {
    enum column_kind kind;
    enum column_kind element; /* of an array */
    uint32_t precision;       /* 0 if there is no limit */
    int32_t scale;            /* of a decimal with a precision */
};

/* "integer" for KIND_INTEGER. */
const char *column_kind_name(enum column_kind kind);
bool column_type_has_scale(struct column_type type);
bool column_type_equal(struct column_type a, struct column_type b);

/* `base` and `modifier` are those of the type under any domains and array. */
struct column_type column_type_of_postgres(uint32_t base, int32_t modifier, bool is_array);
/* SQLite enforces no declared type outside STRICT tables, so a value may still be of another kind.
 */
struct column_type column_type_of_sqlite(const char *declared);
