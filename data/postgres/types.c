#include "data/postgres/types.h"

#include <stdio.h>

enum { OID_TEXT_SIZE = 12 };

#define BUILT_IN(number, its_form)                                                                 \
    { .oid = (number), .form = (its_form), .delimiter = ',', .base = (number), .modifier = -1 }

/* Every type with a form of its own, and the commonest of the others. */
static const struct pg_type built_in[] = {
    BUILT_IN(PG_TEXT_OID, PG_TEXT),
    BUILT_IN(PG_BOOLEAN_OID, PG_BOOLEAN),
    BUILT_IN(PG_BYTEA_OID, PG_BYTES),
    BUILT_IN(PG_NAME_OID, PG_TEXT),
    BUILT_IN(PG_BIGINT_OID, PG_INTEGER),
    BUILT_IN(PG_SMALLINT_OID, PG_INTEGER),
    BUILT_IN(PG_INTEGER_OID, PG_INTEGER),
    BUILT_IN(PG_OID_OID, PG_INTEGER),
    BUILT_IN(PG_JSON_OID, PG_JSON),
    BUILT_IN(PG_REAL_OID, PG_FLOAT),
    BUILT_IN(PG_DOUBLE_OID, PG_FLOAT),
    BUILT_IN(PG_MONEY_OID, PG_MONEY),
    BUILT_IN(PG_CHARACTER_OID, PG_TEXT),
    BUILT_IN(PG_VARCHAR_OID, PG_TEXT),
    BUILT_IN(PG_DATE_OID, PG_TEXT),
    BUILT_IN(PG_TIMESTAMP_OID, PG_TIMESTAMP),
    BUILT_IN(PG_TIMESTAMPTZ_OID, PG_TIMESTAMP),
    BUILT_IN(PG_INTERVAL_OID, PG_TEXT),
    BUILT_IN(PG_NUMERIC_OID, PG_TEXT),
    BUILT_IN(PG_UUID_OID, PG_TEXT),
    BUILT_IN(PG_JSONB_OID, PG_JSON),
};

static const struct pg_type *known(const struct pg_connection *connection, Oid oid) {
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (built_in[i].oid == oid)
            return &built_in[i];
    const struct pg_type *type = connection->types;
    while (type && type->oid != oid)
        type = type->next;
    return type;
}

static struct pg_type *remember(struct pg_connection *connection, Oid oid, struct pg_type like) {
    struct pg_type *type = memory_alloc(sizeof *type);
    *type = like;
    type->oid = oid;
    type->recalled = NULL;
    type->next = connection->types;
    return connection->types = type;
}

static struct pg_type array_of(const struct pg_type *element) {
    return (struct pg_type){.form = PG_ARRAY,
                            .element = element,
                            .delimiter = element->delimiter,
                            .base = element->base,
                            .is_enum = element->is_enum,
                            .modifier = element->modifier};
}

/* Leaves `*type` NULL if the catalog lacks it. */
static struct error *look_up(struct pg_connection *connection, Oid oid,
                             const struct pg_type **type) {
    if ((*type = known(connection, oid)))
        return NULL;
    char number[OID_TEXT_SIZE];
    snprintf(number, sizeof number, "%u", oid);
    PGresult *row;
    TRY(pg_query(connection, &row,
                 "SELECT typbasetype, CASE WHEN typoutput = 'pg_catalog.array_out'::regproc"
                 " THEN typelem END, typdelim, typtypmod, typtype = 'e' FROM pg_catalog.pg_type "
                 "WHERE oid = $1",
                 PG_PARAMETERS(number)));
    struct error *error = NULL;
    if (PQntuples(row) == 1) {
        Oid domain_base = (Oid)pg_integer(row, 0, 0), element = (Oid)pg_integer(row, 0, 1);
        struct pg_type made = {.delimiter = *PQgetvalue(row, 0, 2),
                               .base = oid,
                               .modifier = -1,
                               .is_enum = pg_flag(row, 0, 4)};
        const struct pg_type *inner = NULL;
        if (domain_base || element)
            error = pg_type_find(connection, domain_base ? domain_base : element, &inner);
        if (inner)
            made = domain_base ? *inner : array_of(inner);
        if (pg_integer(row, 0, 3) >= 0)
            made.modifier = (int32_t)pg_integer(row, 0, 3);
        if (!error)
            *type = remember(connection, oid, made);
    }
    PQclear(row);
    return error;
}

struct error *pg_type_find(struct pg_connection *connection, Oid oid, const struct pg_type **type) {
    TRY(look_up(connection, oid, type));
    if (!*type)
        *type = known(connection, PG_TEXT_OID);
    return NULL;
}

struct error *pg_type_recall(struct pg_connection *connection, Oid oid, const char *schema,
                             const char *name) {
    const struct pg_type *type;
    TRY(look_up(connection, oid, &type));
    if (type)
        return NULL;
    PGresult *row;
    TRY(pg_query(connection, &row,
                 "SELECT t.oid FROM pg_catalog.pg_type t JOIN pg_catalog.pg_namespace n"
                 " ON n.oid = typnamespace WHERE nspname = $1 AND typname = $2",
                 PG_PARAMETERS(schema, name)));
    Oid base = PQntuples(row) ? (Oid)pg_integer(row, 0, 0) : PG_TEXT_OID;
    /* Postgres names an array's type after its element's, with an underscore before it. */
    bool lost_array = PQntuples(row) == 0 && name[0] == '_';
    PQclear(row);
    TRY(pg_type_find(connection, base, &type));
    remember(connection, oid, lost_array ? array_of(type) : *type)->recalled =
        lost_array ? text_format("%s[]", name + 1) : text_copy(name);
    return NULL;
}

void pg_types_free(struct pg_type *types) {
    for (struct pg_type *next; types; types = next) {
        next = types->next;
        free(types->recalled);
        free(types);
    }
}
