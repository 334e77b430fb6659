/* An entry's connection fields (fields.lua) as libpq's parameters. No error here repeats a value,
 * since any of them may hold a password. */
#pragma once

#include <libpq-fe.h>

#include "runtime/base/error.h"
#include "runtime/manifest/config.h"

/* Checks the settings without connecting. Sets `*database`, unless NULL, to a new copy of the
 * database's name, or to NULL if they leave it to libpq. */
MUST_CHECK struct error *pg_check_config(const cJSON *config, char **database);

/* Starts to connect. `*timeout_ms` is the time allowed for each address, or -1 for no limit. */
MUST_CHECK struct error *pg_start_connecting(const cJSON *config, bool replication, PGconn **raw,
                                             int *timeout_ms);
