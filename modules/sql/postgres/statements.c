#include "modules/sql/postgres/statements.h"

#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"

enum { LIFETIME_MS = 5000, GARBAGE_BYTES = 512 };

static void release(struct statement_cache *cache, struct cached_statement *cached) {
    struct pg_statements *statements = CONTAINER_OF(cache, struct pg_statements, cache);
    struct pg_statement *statement = CONTAINER_OF(cached, struct pg_statement, cached);
    if (*statement->name)
        buffer_printf(&statements->garbage, "DEALLOCATE %s;", statement->name);
    relation_release(statement->relation);
    free(statement);
}

void pg_statements_init(struct pg_statements *statements) {
    *statements = (struct pg_statements){.cache.release = release};
}

void pg_statements_forget(struct pg_statements *statements) {
    cache_clear(&statements->cache);
    buffer_free(&statements->garbage);
}

static struct error *collect_garbage(struct pg_statements *statements,
                                     struct pg_connection *connection) {
    if (statements->garbage.size < GARBAGE_BYTES ||
        PQtransactionStatus(connection->raw) == PQTRANS_INERROR)
        return NULL;
    struct error *error = pg_query(connection, NULL, buffer_text(&statements->garbage), NULL);
    buffer_clear(&statements->garbage);
    return error;
}

static struct error *describe(struct pg_connection *connection, const char *name, const char *text,
                              PGresult **description) {
    struct buffer encoded = {0};
    struct error *error = pg_put_statement(connection, text, &encoded);
    if (!error && !PQsendPrepare(connection->raw, name, buffer_text(&encoded), 0, NULL))
        error = pg_error(connection, NULL);
    buffer_free(&encoded);
    TRY(error);
    TRY(pg_last_result(connection, NULL));
    if (!PQsendDescribePrepared(connection->raw, name))
        return pg_error(connection, NULL);
    return pg_last_result(connection, description);
}

static struct error *find_types(struct pg_connection *connection, const PGresult *description,
                                struct pg_statement *statement) {
    const struct pg_type **type = statement->types;
    for (int i = 0; i < PQnparams(description); i++)
        TRY(pg_type_find(connection, PQparamtype(description, i), type++));
    for (int i = 0; i < PQnfields(description); i++, type++) {
        TRY(pg_type_find(connection, PQftype(description, i), type));
        struct slice name = pg_to_utf8(&connection->encoding, slice_of(PQfname(description, i)));
        struct column *column = relation_add_column(statement->relation, name.data, "");
        column->is_array = (*type)->form == PG_ARRAY;
        column->base_type = (*type)->base;
    }
    return NULL;
}

static struct error *prepare(struct pg_statements *statements, struct pg_connection *connection,
                             const char *text, struct pg_statement **prepared) {
    TRY(collect_garbage(statements, connection));
    struct pg_statement head = {.prepared_ms = clock_monotonic_ms()};
    if (!connection->backend.tag)
        snprintf(head.name, sizeof head.name, "moontail_%" PRIu64, ++statements->last_number);
    PGresult *description = NULL;
    TRY(describe(connection, head.name, text, &description));
    head.param_count = (size_t)PQnparams(description);
    head.relation = relation_create("", "");
    size_t type_count = head.param_count + (size_t)PQnfields(description);
    struct pg_statement *statement = memory_alloc(sizeof head + type_count * sizeof head.types[0]);
    *statement = head;
    struct error *error = find_types(connection, description, statement);
    PQclear(description);
    if (error) {
        release(&statements->cache, &statement->cached);
        return error;
    }
    cache_add(&statements->cache, &statement->cached, slice_of(text));
    *prepared = statement;
    return NULL;
}

struct pg_statement *pg_statements_find(struct pg_statements *statements, const char *text) {
    struct cached_statement *cached = cache_find(&statements->cache, slice_of(text));
    if (!cached)
        return NULL;
    struct pg_statement *statement = CONTAINER_OF(cached, struct pg_statement, cached);
    bool is_fresh = clock_monotonic_ms() - statement->prepared_ms < LIFETIME_MS;
    return *statement->name && is_fresh ? statement : NULL;
}

struct error *pg_statements_get(struct pg_statements *statements, struct pg_connection *connection,
                                const char *text, struct pg_statement **statement) {
    if ((*statement = pg_statements_find(statements, text)))
        return NULL;
    struct cached_statement *stale = cache_find(&statements->cache, slice_of(text));
    if (stale)
        cache_remove(&statements->cache, stale);
    return prepare(statements, connection, text, statement);
}

struct error *pg_statement_bind(const struct pg_statement *statement,
                                const struct sql_request *request, struct pg_connection *connection,
                                struct pg_params *params) {
    TRY(sql_check_param_count(request, statement->param_count));
    return pg_params_fill(params, connection, buffer_slice(&request->params), statement->types,
                          statement->param_count);
}
