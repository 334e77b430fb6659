/* COPY FROM STDIN. The rows are encoded only as fast as the socket takes them, so the server works
 * meanwhile and a large value is never in memory twice. If a step allows the binary format, that is
 * used up to the first row that cannot be written in it. The remaining rows go as text, in a second
 * COPY. */
#pragma once

#include "modules/sql/postgres/session.h"

/* A query whose columns have the types that a COPY writes. The caller frees it. */
char *pg_copy_query(const struct sql_request *copy);
/* Runs the first `ahead` of `steps`, each a single statement, and the COPY that follows them, all
 * in one query message. `described` is the prepared statement of pg_copy_query. `*done` is set to
 * how many of the steps before the COPY have succeeded. */
MUST_CHECK struct error *pg_copy(struct session *session, const struct sql_request *steps,
                                 size_t ahead, const struct pg_statement *described,
                                 struct sql_result *result, size_t *done);
