#include "data/value/column_type.h"

#include <string.h>

#include "runtime/base/memory.h"

const char *column_kind_name(enum column_kind kind) {
    static const char *const names[KIND_COUNT] = {
        "any",         "other",    "boolean", "integer", "float",  "decimal",
        "text",        "bytes",    "date",    "time",    "timetz", "timestamp",
        "timestamptz", "interval", "uuid",    "json",    "array",
    };
    return names[kind];
}

bool column_type_has_scale(struct column_type type) {
    return type.precision && (type.kind == KIND_DECIMAL || type.element == KIND_DECIMAL);
}

bool column_type_equal(struct column_type a, struct column_type b) {
    return a.kind == b.kind && a.element == b.element && a.precision == b.precision &&
           a.scale == b.scale;
}

static struct column_type postgres_scalar(uint32_t base, int32_t modifier) {
    static const struct {
        uint32_t oid;
        enum column_kind kind;
        uint32_t bits;
    } types[] = {
        {16, KIND_BOOLEAN, 0},       /* boolean */
        {17, KIND_BYTES, 0},         /* bytea */
        {19, KIND_TEXT, 0},          /* name */
        {20, KIND_INTEGER, 64},      /* bigint */
        {21, KIND_INTEGER, 16},      /* smallint */
        {23, KIND_INTEGER, 32},      /* integer */
        {25, KIND_TEXT, 0},          /* text */
        {26, KIND_INTEGER, 64},      /* oid, which is unsigned */
        {114, KIND_JSON, 0},         /* json */
        {700, KIND_FLOAT, 32},       /* real */
        {701, KIND_FLOAT, 64},       /* double precision */
        {790, KIND_DECIMAL, 0},      /* money */
        {1042, KIND_TEXT, 0},        /* character */
        {1043, KIND_TEXT, 0},        /* character varying */
        {1082, KIND_DATE, 0},        /* date */
        {1083, KIND_TIME, 0},        /* time */
        {1114, KIND_TIMESTAMP, 0},   /* timestamp */
        {1184, KIND_TIMESTAMPTZ, 0}, /* timestamptz */
        {1186, KIND_INTERVAL, 0},    /* interval */
        {1266, KIND_TIMETZ, 0},      /* timetz */
        {1700, KIND_DECIMAL, 0},     /* numeric */
        {2950, KIND_UUID, 0},        /* uuid */
        {3802, KIND_JSON, 0},        /* jsonb */
    };
    struct column_type type = {.kind = KIND_OTHER};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (types[i].oid == base)
            type = (struct column_type){.kind = types[i].kind, .precision = types[i].bits};
    /* A modifier counts the 4 bytes of a value's header. That of a numeric has the precision in its
     * high half, and a signed scale of 11 bits in its low half. */
    if (modifier < 4)
        return type;
    modifier -= 4;
    if (type.kind == KIND_TEXT)
        type.precision = (uint32_t)modifier;
    if (type.kind == KIND_DECIMAL) {
        type.precision = (uint32_t)modifier >> 16;
        type.scale = ((modifier & 0x7ff) ^ 0x400) - 0x400;
    }
    return type;
}

struct column_type column_type_of_postgres(uint32_t base, int32_t modifier, bool is_array) {
    struct column_type type = postgres_scalar(base, modifier);
    if (is_array) {
        type.element = type.kind;
        type.kind = KIND_ARRAY;
    }
    return type;
}

/* The first word that fits decides, in the order in which SQLite gives a column its affinity. */
struct column_type column_type_of_sqlite(const char *declared) {
    static const struct {
        const char *word;
        enum column_kind kind;
        uint32_t bits;
    } words[] = {
        {"INT", KIND_INTEGER, 64}, {"CHAR", KIND_TEXT, 0},   {"CLOB", KIND_TEXT, 0},
        {"TEXT", KIND_TEXT, 0},    {"BLOB", KIND_BYTES, 0},  {"REAL", KIND_FLOAT, 64},
        {"FLOA", KIND_FLOAT, 64},  {"DOUB", KIND_FLOAT, 64}, {"NUM", KIND_DECIMAL, 0},
        {"DEC", KIND_DECIMAL, 0},
    };
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcasestr(declared, words[i].word))
            return (struct column_type){.kind = words[i].kind, .precision = words[i].bits};
    return (struct column_type){.kind = KIND_ANY};
}
