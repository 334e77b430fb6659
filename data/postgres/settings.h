/* An entry's connection fields (fields.lua) as libpq's parameters. No error here repeats a value,
 * since any of them may hold a password. */
#pragma once

#include <libpq-fe.h>

#include "runtime/base/error.h"
#include "runtime/entry/config.h"

/* Checks the settings without connecting. Unless `name` is NULL, sets `*value` to a new copy of
 * that parameter of libpq's, or to NULL if the settings leave it open. */
MUST_CHECK struct error *pg_read_config(const cJSON *config, const char *name, char **value);

/* Starts to connect: to the address that `beside` has reached, unless that is NULL. `*timeout_ms`
 * is the time allowed for each address, or -1 for no limit. */
MUST_CHECK struct error *pg_start_connecting(const cJSON *config, bool replication,
                                             const PGconn *beside, PGconn **raw, int *timeout_ms);
