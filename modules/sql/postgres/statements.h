/* The statements that one Postgres session has prepared, with the types of their parameters and
 * columns. The server does not say when a change of schema outdates those, so a statement is kept
 * only for a few seconds, and the engine drops them all when it sees such a change.
 *
 * Behind a pooler, a statement would outlive its transaction on a backend that others share. There
 * it has no name, and is described anew for each run, inside the transaction that runs it. */
#pragma once

#include "data/postgres/params.h"
#include "data/postgres/types.h"
#include "data/value/relation.h"
#include "modules/sql/cache.h"
#include "modules/sql/engine.h"

struct pg_statement {
    struct cached_statement cached;
    char name[32];
    int64_t prepared_ms;
    uint64_t runs;
    size_t param_count;
    struct relation *relation;     /* its columns */
    const struct pg_type *types[]; /* of the parameters, then of the columns */
};

struct pg_statements {
    struct statement_cache cache;
    uint64_t last_number;
    struct buffer garbage; /* DEALLOCATE commands that are yet to be sent */
};

void pg_statements_init(struct pg_statements *statements);
/* NULL unless it is prepared and fresh. */
struct pg_statement *pg_statements_find(struct pg_statements *statements, const char *text);
/* Finds or prepares a statement, which stays valid until the next call of this. */
MUST_CHECK struct error *pg_statements_get(struct pg_statements *statements,
                                           struct pg_connection *connection, const char *text,
                                           struct pg_statement **statement);
/* Checks a request's parameters against the statement's, and writes them for libpq. */
MUST_CHECK struct error *pg_statement_bind(const struct pg_statement *statement,
                                           const struct sql_request *request,
                                           struct pg_connection *connection,
                                           struct pg_params *params);
/* For when the server has none of them any more. */
void pg_statements_forget(struct pg_statements *statements);
