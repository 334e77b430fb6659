/* COPY FROM STDIN. The rows are turned into text as the link takes them, so the server works
 * meanwhile and a large value is never held a second time. Where a step allows it, they go in the
 * binary format up to the first that has no such form, and the rest in a second COPY. */
#pragma once

#include "modules/sql/postgres/session.h"

/* A query whose columns have the types that a COPY writes. The caller frees it. */
char *pg_copy_query(const struct sql_request *copy);
/* Runs `ahead` steps of one statement each, and the COPY that follows them in `steps`. They share a
 * message. `described` is pg_copy_query, prepared. `*done` counts those that have succeeded. */
MUST_CHECK struct error *pg_copy(struct session *session, const struct sql_request *steps,
                                 size_t ahead, const struct pg_statement *described,
                                 struct sql_result *result, size_t *done);
