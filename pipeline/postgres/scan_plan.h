/* What a scan needs to know of its table in order to write its statements. */
#pragma once

#include "pipeline/postgres/copy.h"
#include "pipeline/source/scan_driver.h"

/* The code of the error for a condition that Postgres refuses. */
#define PG_BAD_CONDITION "BAD_CONDITION"

enum { PG_MAX_KEY_COLUMNS = 32 }; /* as in Postgres */

struct pg_scan_plan {
    Oid oid;
    bool partitioned;
    bool deferrable;
    /* With the types under any domains. `type` is of the connection of the read at hand. */
    struct pg_column *columns;
    int *numbers; /* each column's attnum */

    struct pg_scan_plan_key {
        size_t column;
        char *type;
    } key[PG_MAX_KEY_COLUMNS];
    size_t key_count;
    struct buffer key_numbers; /* as an array's text */
    char *collations;          /* of the key, whose order depends on them */

    char *search_path;       /* empty unless the key or the condition needs one */
    struct buffer condition; /* ` AND (...)` for the publication's filter and the scan's own */
};

/* Sets `read->plan`. */
MUST_CHECK struct error *pg_scan_plan_make(struct pg_source *source,
                                           struct pg_connection *connection,
                                           struct scan_read *read);
/* Whether the result of a SELECT of all the columns is still from that table and those columns. */
bool pg_scan_plan_fits(const struct pg_scan_plan *plan, const PGresult *selected);
void pg_scan_plan_free(void *plan);

/* Sets the session's search path, which is otherwise empty. */
MUST_CHECK struct error *pg_set_search_path(struct pg_connection *connection, const char *path);
/* Empties it again, and passes `outcome` on. */
MUST_CHECK struct error *pg_clear_search_path(struct pg_connection *connection,
                                              struct error *outcome);

/* As `estimate` in `struct scan_driver`. */
MUST_CHECK struct error *pg_estimate(struct pg_connection *connection,
                                     const struct relations *tables, const char *where,
                                     uint64_t *rows);
