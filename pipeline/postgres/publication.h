/* The source's publication: a user's is only read; its own is kept equal to `tables`, but never
 * gets a table whose UPDATE or DELETE would then fail. */
#pragma once

#include "pipeline/postgres/catalog.h"

enum pg_finding {
    PG_TABLE_MISSING,     /* the subject is the name as the user wrote it */
    PG_TABLE_REFUSED,     /* it cannot be captured */
    PG_TABLE_LEFT_OUT,    /* the same, for one that `tables` does not name by itself */
    PG_TABLE_WRITES_FAIL, /* it is published already, and its own writes fail */
    PG_TABLE_PARTIAL,     /* it shows rows that are not captured */
};

/* Takes `problem`. Returning an error ends the plan. `statement`, unless NULL, is the fix. */
typedef struct error *pg_finding_fn(void *data, enum pg_finding finding, struct error *problem,
                                    const char *subject, const char *statement);

/* Tables are listed as in catalog.h. A zeroed plan is empty. */
struct pg_plan {
    Oid publication; /* 0 if there is none yet */
    bool sends_everything;
    bool needs_options;         /* its own publication has other options than it should */
    struct relations wanted;    /* all that exist */
    struct relations added;     /* what its own publication lacks, and can safely get */
    struct relations removed;   /* what that has too many */
    struct relations withdrawn; /* what that has, and what has become unsafe */
    struct relations unowned;   /* what a pattern covers, and only another role can add */
};

/* Changes nothing in the database. */
MUST_CHECK struct error *pg_publication_plan(const struct pg_source *source,
                                             struct pg_connection *connection, pg_finding_fn *found,
                                             void *data, struct pg_plan *plan);
/* The statements that carry a plan out, one on each line; none if there is nothing to do. */
void pg_publication_put_sql(const struct pg_source *source, int server_version,
                            const struct pg_plan *plan, struct buffer *sql);
/* These two carry out what this role can of the same: the withdrawals, and the rest. The second
 * sets the plan's `publication`. */
MUST_CHECK struct error *pg_publication_withdraw(const struct pg_source *source,
                                                 struct pg_connection *connection,
                                                 const struct pg_plan *plan);
MUST_CHECK struct error *pg_publication_apply(const struct pg_source *source,
                                              struct pg_connection *connection,
                                              struct pg_plan *plan);
/* Changes only the options of its own publication, if that exists and has others. */
MUST_CHECK struct error *pg_publication_restore_options(const struct pg_source *source,
                                                        struct pg_connection *connection);
void pg_plan_free(struct pg_plan *plan);

MUST_CHECK struct error *pg_publication_drop(struct pg_connection *connection, const char *name);
/* Marks a temporary source's publication as in use for as long as `link` lasts, and drops those
 * that a killed `tail` left behind. */
MUST_CHECK struct error *pg_publication_claim(const struct pg_source *source,
                                              struct pg_connection *link);
