/* The kind `db.cdc.sqlite`: what both methods of capture share, and the choice between them. */
#include <openssl/rand.h>
#include <stdio.h>
#include <unistd.h>

#include "data/sqlite/sqlite.h"
#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/source.h"
#include "runtime/base/lease.h"
#include "runtime/entry/check.h"
#include "runtime/entry/host.h"
#include "runtime/log/log.h"
#include "runtime/store/postgres.h"

/* A temporary source's tag names its lease, so that a later run can tell that it is left over. */
static void choose_tag(struct sqlite_source *source) {
    unsigned hash = outbox_hash(slice_of(source->entry->id));
    RAND_bytes((unsigned char *)&source->lease, sizeof source->lease);
    source->lease_fd = -1;
    if (source->temporary)
        snprintf(source->tag, sizeof source->tag, TEMPORARY_TAG "%u_%08x", source->lease, hash);
    else
        snprintf(source->tag, sizeof source->tag, "%08x", hash);
}

static struct error *create(const struct entry *entry, struct source_traits *traits, void **self) {
    struct sqlite_source *source = memory_alloc(sizeof *source);
    const char *method = config_text(entry->config, "capture");
    bool by_triggers = method && strcmp(method, "triggers") == 0;
    source->entry = entry;
    source->method = by_triggers ? &triggers_method : &hook_method;
    source->database = sqlite_database_of(host_entry(config_text(entry->config, "db_resource")));
    source->path = sqlite_database_path(source->database);
    source->tables = config_get(entry->config, "tables");
    source->temporary = config_flag(entry->config, "temporary");
    choose_tag(source);
    struct error *error = source->method->create(source);
    if (error) {
        free(source);
        return error;
    }
    source->pending = memory_alloc(sizeof *source->pending);
    pending_tables_init(source->pending);
    *traits = (struct source_traits){
        .resumable = source->path && !source->temporary,
        .external_writes = by_triggers,
        .before_images = true,
        .streams_while_running = true,
        .database = "main",
    };
    *self = source;
    return NULL;
}

static void destroy(void *self) {
    struct sqlite_source *source = self;
    if (source->method->destroy)
        source->method->destroy(source);
    if (source->lease_fd >= 0)
        close(source->lease_fd);
    pending_tables_free(source->pending);
    free(source->pending);
    free(source);
}

static struct error *check_tables(const struct sqlite_source *source, sqlite3 *handle,
                                  struct check *findings) {
    struct catalog catalog = {0};
    TRY(catalog_load(&catalog, handle, source->tables));
    struct buffer missing = {0};
    check_problem(findings, catalog_check_selection(&catalog, handle, source->tables, &missing));
    if (missing.size)
        check_warning(findings, "no such table yet: %s", buffer_text(&missing));
    source->method->check_tables(handle, &catalog, findings);
    for (size_t i = 0; i < catalog.count; i++) {
        const char *name = catalog.tables[i]->relation->table;
        struct error *error = query_run(handle, "SELECT * FROM main.\"%w\" LIMIT 0", name);
        check_problem(findings, error_wrap(error, "cannot read the table %s", name));
    }
    struct relations tables = catalog_relations(&catalog);
    check_problem(findings, source_check_tables(source->entry, &tables));
    relations_free(&tables);
    buffer_free(&missing);
    catalog_free(&catalog);
    return NULL;
}

static void check(void *self, struct check *findings) {
    const struct sqlite_source *source = self;
    if (!source->path || access(source->path, F_OK) != 0)
        return;
    if (!config_get(source->entry->config, "capture"))
        check_warning(findings,
                      "only writes made through %s are captured; set `capture: triggers` "
                      "if another program writes to the file, or else `capture: hook`",
                      config_text(source->entry->config, "db_resource"));
    if (access(source->path, W_OK) != 0)
        check_problem(findings,
                      error_from_errno("capture keeps an outbox in %s, so this user needs "
                                       "to write to it",
                                       source->path));
    sqlite3 *handle;
    struct error *error = sqlite_source_open(source, SQLITE_OPEN_READWRITE, NULL, &handle);
    check_problem(findings, error ? error : check_tables(source, handle, findings));
    sqlite3_close_v2(handle);
}

static struct error *note_table(sqlite3_stmt *row, void *has_tables) {
    *(bool *)has_tables |= !catalog_is_internal((const char *)sqlite3_column_text(row, 0));
    return NULL;
}

/* A database entry creates a file that is missing, so one without any of the application's
 * tables counts as missing. */
static bool reaches(const cJSON *config, const struct interrupt *interrupt) {
    (void)interrupt;
    const char *path = config_text(config, "file");
    if (strcmp(path, ":memory:") == 0)
        return true;
    sqlite3 *handle;
    bool has_tables = false;
    struct error *error = sqlite_open(path, SQLITE_OPEN_READONLY, &handle);
    if (!error)
        error = query_each(handle, note_table, &has_tables,
                           "SELECT name FROM main.sqlite_schema WHERE type = 'table'");
    bool is_missing = error ? access(path, F_OK) != 0 : !has_tables;
    error_free(error);
    sqlite3_close_v2(handle);
    return !is_missing;
}

static struct error *capture(void *self, struct capture *attempt) {
    struct sqlite_source *source = self;
    /* That is no gap, since the host that has the file can go on where the journal ends. */
    if (remote_get() && journal_durable_position(attempt->journal) &&
        !reaches(source->entry->config, NULL))
        return error_new(ERROR_UNAVAILABLE,
                         "%s is missing or empty on this host; put the database there, or start "
                         "the host that has it",
                         source->path);
    if (source->temporary && source->path && source->lease_fd < 0)
        TRY(lease_take(source->path, source->lease, &source->lease_fd));
    return source->method->capture(source, attempt);
}

static struct error *reset(void *self, const struct interrupt *interrupt) {
    struct sqlite_source *source = self;
    return source->method->reset(source, interrupt);
}

static struct error *drop(void *self, const struct interrupt *interrupt) {
    struct sqlite_source *source = self;
    return source->method->drop(source, interrupt);
}

static void close_source(void *self) {
    struct sqlite_source *source = self;
    struct error *error = source->temporary ? drop(source, NULL) : NULL;
    if (error)
        log_warn(source->entry->id, "its triggers stay until the next run: %s", error->message);
    error_free(error);
}

static struct error *now(void *self, const struct interrupt *interrupt, uint64_t *cutoff) {
    struct sqlite_source *source = self;
    return source->method->now(source, interrupt, cutoff);
}

static const struct driver driver = {
    .engine = "sqlite",
    .create = create,
    .destroy = destroy,
    .check = check,
    .reaches = reaches,
    .capture = capture,
    .reset = reset,
    .drop = drop,
    .close = close_source,
    .now = now,
    .snapshot = sqlite_source_snapshot,
    .scans = &sqlite_scans,
};

const struct kind sqlite_source_kind =
    SOURCE_KIND("db.cdc.sqlite", "pipeline/sqlite/schema.lua", &driver);
