#include "modules/sql/database.h"

#include "runtime/entry/host.h"

struct database *database_of(const struct entry *entry) {
    return entry && entry->kind->create == database_create ? entry->instance : NULL;
}

struct error *database_lookup(const char *id, struct database **database) {
    *database = database_of(host_entry(id));
    return *database ? NULL : error_new(ERROR_NOT_FOUND, "there is no db.sql entry %s", id);
}

struct error *database_find(const char *id, struct database **database) {
    struct error *error = database_lookup(id, database);
    if (*database && !(*database)->accepts_calls)
        return error_new(ERROR_UNAVAILABLE, "%s is not running", id);
    return error;
}

/* Without a `pool` setting there is one connection. */
static struct pool_limits limits_of(const cJSON *config) {
    const cJSON *pool = config_get(config, "pool");
    if (!cJSON_IsObject(pool)) {
        size_t size = pool ? (size_t)config_integer(config, "pool") : 1;
        return (struct pool_limits){size, size};
    }
    size_t open = (size_t)config_integer(pool, "max_open");
    size_t idle = (size_t)config_integer(pool, "max_idle");
    return (struct pool_limits){open, config_get(pool, "max_idle") && idle < open ? idle : open};
}

struct error *database_create(struct entry *entry) {
    const struct sql_engine *engine = entry->kind->data;
    if (engine->validate)
        TRY(engine->validate(entry->config));
    struct database *database = entry->instance = memory_alloc(sizeof *database);
    database->entry = entry;
    database->engine = engine;
    database->self = database->engine->create(entry);
    database->pool = pool_create(database->engine, database->self, limits_of(entry->config));
    return NULL;
}

static void finish_start(struct database *database, struct error *error) {
    sql_call_free(database->probe);
    database->probe = NULL;
    if (error)
        entry_failed(database->entry, error);
    else
        entry_running(database->entry);
}

static void on_probed(struct sql_call *probe) {
    finish_start(probe->data, error_copy(probe->error));
}

void database_start(struct entry *entry) {
    struct database *database = entry->instance;
    database->accepts_calls = true;
    database->probe = memory_alloc(sizeof *database->probe);
    *database->probe = (struct sql_call){
        .request = {.action = SQL_EXECUTE, .text = text_copy("SELECT 1")},
        .done = on_probed,
        .data = database,
    };
    struct error *error = pool_submit(database->pool, NULL, database->probe);
    if (error)
        finish_start(database, error);
}

static void on_closed(void *entry) {
    entry_stopped(entry);
}

void database_stop(struct entry *entry) {
    struct database *database = entry->instance;
    database->accepts_calls = false;
    sql_call_free(database->probe);
    database->probe = NULL;
    struct error *reason = error_new(ERROR_UNAVAILABLE, "%s was stopped or reloaded", entry->id);
    pool_close(database->pool, reason, on_closed, entry);
    error_free(reason);
}

void database_destroy(struct entry *entry) {
    struct database *database = entry->instance;
    pool_destroy(database->pool);
    database->engine->destroy(database->self);
    free(database);
}

void database_status(struct entry *entry, struct json_writer *json) {
    const struct database *database = entry->instance;
    json_text_field(json, "engine", database->engine->name);
    pool_write_status(database->pool, json);
}
