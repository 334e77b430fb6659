/* The `db.sql.*` entries: an engine and its pool, under the supervisor. */
#pragma once

#include "modules/sql/pool.h"

struct database {
    struct entry *entry;
    const struct sql_engine *engine;
    void *self; /* the engine's */
    struct pool *pool;
    struct sql_call *probe; /* the first connection, while the entry starts */
    bool accepts_calls;
};

/* NULL for NULL, and for an entry of another kind. */
struct database *database_of(const struct entry *entry);
/* The database that has this id now. */
MUST_CHECK struct error *database_lookup(const char *id, struct database **database);
/* The same, if it takes calls. One whose server is down does, so that they succeed again without
 * waiting for the entry's backoff. */
MUST_CHECK struct error *database_find(const char *id, struct database **database);

/* The functions of every database kind; its `data` is the engine. */
struct error *database_create(struct entry *entry);
void database_start(struct entry *entry);
void database_stop(struct entry *entry);
void database_destroy(struct entry *entry);
void database_status(struct entry *entry, struct json_writer *json);

#define DATABASE_KIND(kind_name, schema_file, engine, check_function)                              \
    {                                                                                              \
        .name = (kind_name), .schema = (schema_file), .tier = TIER_RESOURCE, .data = (engine),     \
        .create = database_create, .start = database_start, .stop = database_stop,                 \
        .destroy = database_destroy, .status = database_status, .check = (check_function),         \
    }

extern const struct kind sql_postgres_kind;
extern const struct kind sql_sqlite_kind;
