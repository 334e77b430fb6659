/* What a connection knows of its database's types: how the text of each becomes a value. Types are
 * looked up on first use, and belong to the connection. */
#pragma once

#include "data/postgres/query.h"

/* The OIDs of built-in types never change. */
enum {
    PG_BOOLEAN_OID = 16,
    PG_BYTEA_OID = 17,
    PG_NAME_OID = 19,
    PG_BIGINT_OID = 20,
    PG_SMALLINT_OID = 21,
    PG_INTEGER_OID = 23,
    PG_TEXT_OID = 25,
    PG_OID_OID = 26,
    PG_JSON_OID = 114,
    PG_REAL_OID = 700,
    PG_DOUBLE_OID = 701,
    PG_MONEY_OID = 790,
    PG_CHARACTER_OID = 1042,
    PG_VARCHAR_OID = 1043,
    PG_DATE_OID = 1082,
    PG_TIMESTAMP_OID = 1114,
    PG_TIMESTAMPTZ_OID = 1184,
    PG_INTERVAL_OID = 1186,
    PG_NUMERIC_OID = 1700,
    PG_UUID_OID = 2950,
    PG_JSONB_OID = 3802,
};

enum pg_form {
    PG_TEXT,
    PG_BOOLEAN,
    PG_INTEGER,
    PG_FLOAT,
    PG_MONEY,
    PG_TIMESTAMP, /* with or without a zone */
    PG_JSON,
    PG_BYTES,
    PG_ARRAY,
};

/* A domain has the form of its base type. */
struct pg_type {
    Oid oid;
    enum pg_form form;
    const struct pg_type *element; /* of an array */
    char delimiter;                /* between values of this type in an array */
    Oid base;                      /* the type under any domains and array */
    int32_t modifier;              /* what a domain gives `base`, or -1 */
    bool is_enum;                  /* `base` is */
    char *recalled;                /* for a dropped type: its name, as far as that is known */
    struct pg_type *next;
};

/* This may run a query, so the connection must be idle; the common built-in types need none. A type
 * that the catalog lacks is text, unless pg_type_recall has described it. */
MUST_CHECK struct error *pg_type_find(struct pg_connection *connection, Oid oid,
                                      const struct pg_type **type);
/* Describes a type that may have been dropped since, from the name that its base type had. */
MUST_CHECK struct error *pg_type_recall(struct pg_connection *connection, Oid oid,
                                        const char *schema, const char *name);
void pg_types_free(struct pg_type *types);
