/* libpq's failures as errors, with the fix where it is a common mistake of set-up. */
#pragma once

#include <libpq-fe.h>

#include "data/postgres/encoding.h"
#include "runtime/base/error.h"

/* The error of a failed result, or with NULL, of the connection. It has the details `sqlstate`,
 * `constraint`, `table` and `column` where the server gave them. */
struct error *pg_result_error(PGconn *raw, struct pg_encoding *encoding, const PGresult *result)
    __attribute__((returns_nonnull));
/* Why an attempt to connect, with verbose errors, failed. */
struct error *pg_connect_error(PGconn *raw) __attribute__((returns_nonnull));
bool pg_error_is(const struct error *error, const char *sqlstate);
/* Adds the fix to the end of the message. Passes NULL through. */
struct error *pg_error_fix(struct error *error, const char *format, ...) PRINTF_LIKE(2);
