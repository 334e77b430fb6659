/* The kind `db.cdc.postgres`: its settings, and the table of the driver's functions. */
#include <ctype.h>

#include "pipeline/postgres/partitions.h"
#include "pipeline/postgres/publication.h"
#include "pipeline/postgres/slot.h"
#include "pipeline/postgres/source.h"
#include "pipeline/postgres/visibility.h"
#include "runtime/log/log.h"

enum { MAX_NAME = 63, DIGEST_DIGITS = 8, CLOSE_SILENCE_MS = 5000 };

/* A name that Postgres takes whole, and that differs for different texts of any length. */
static char *make_name(const char *prefix, const char *text) {
    char *name = text_format("%s%s", prefix, text);
    for (char *at = name; *at; at++)
        *at = isalnum((unsigned char)*at) ? (char)tolower(*at) : '_';
    if (strlen(name) <= MAX_NAME)
        return name;
    char *cut = text_format("%.*s_%08x", MAX_NAME - DIGEST_DIGITS - 1, name, pg_digest(text));
    free(name);
    return cut;
}

static struct error *create(const struct entry *entry, struct source_traits *traits, void **self) {
    const cJSON *config = entry->config;
    char *database;
    TRY(pg_read_config(config, "dbname", &database));
    const char *slot = config_text(config, "slot_name");
    const char *publication = config_text(config, "publication");
    struct pg_source *source = *self = memory_alloc(sizeof *source);
    *source = (struct pg_source){
        .entry = entry,
        .id = entry->id,
        .config = config,
        .tables = config_get(config, "tables"),
        .mask = config_get(config, "mask"),
        .slot = make_name("", slot ? slot : entry->id),
        .database = database,
        .visibility = pg_visibility_create(),
        .partitions = pg_partitions_create(),
        .owns_publication = !publication,
        .temporary = config_flag(config, "temporary"),
        .failover = config_flag(config, "failover"),
    };
    const char *prefix = text_has_prefix(source->slot, PG_TAIL_PREFIX) ? "" : PG_OWN_PREFIX;
    source->own_publication = make_name(prefix, source->slot);
    source->slot_copy = make_name(PG_OWN_PREFIX "catch_up_", source->slot);
    source->publication = text_copy(publication ? publication : source->own_publication);
    *traits = (struct source_traits){
        .has_lsn = true,
        .resumable = !source->temporary,
        .external_writes = true,
        .slot = source->slot,
        .publication = source->publication,
        .database = source->database,
    };
    return NULL;
}

static void destroy(void *self) {
    struct pg_source *source = self;
    free(source->slot);
    free(source->slot_copy);
    free(source->publication);
    free(source->own_publication);
    free(source->database);
    pg_visibility_destroy(source->visibility);
    pg_partitions_destroy(source->partitions);
    free(source);
}

static struct error *remove_objects(struct pg_source *source, const struct interrupt *interrupt,
                                    bool slot, bool publication) {
    struct pg_connection *connection;
    TRY(pg_connect(source->config, PG_FOR_CAPTURE, interrupt, &connection));
    connection->silence_limit_ms = interrupt ? 0 : CLOSE_SILENCE_MS;
    struct error *error = slot ? pg_slot_drop(source, connection) : NULL;
    if (!error && publication)
        error = pg_publication_drop(connection, source->publication);
    pg_close(connection);
    return error;
}

static struct error *reset(void *self, const struct interrupt *interrupt) {
    return remove_objects(self, interrupt, true, false);
}

static struct error *drop(void *self, const struct interrupt *interrupt) {
    struct pg_source *source = self;
    TRY(remove_objects(source, interrupt, true, false));
    if (!source->owns_publication)
        return NULL;
    return pg_error_fix(remove_objects(source, interrupt, false, true),
                        "The slot is dropped, and holds no WAL; have a DBA run DROP PUBLICATION %s",
                        source->publication);
}

static void close_source(void *self) {
    struct pg_source *source = self;
    pg_close(source->queries);
    source->queries = NULL;
    if (!source->temporary || !source->has_published)
        return;
    struct error *error = remove_objects(source, NULL, false, true);
    if (error)
        log_warn(source->id, "the publication %s stays until the next run: %s", source->publication,
                 error->message);
    error_free(error);
}

/* This uses the WAL's insert position. Under synchronous_commit=off, a transaction that has already
 * committed can lie beyond the flush and write positions. */
static struct error *now(void *self, const struct interrupt *interrupt, uint64_t *cutoff) {
    struct pg_source *source = self;
    TRY(pg_source_queries(source, interrupt));
    PGresult *result;
    TRY(pg_query(source->queries, &result, "SELECT " PG_WAL_END, NULL));
    *cutoff = pg_wal_end(result);
    PQclear(result);
    return NULL;
}

static bool reaches(const cJSON *config, const struct interrupt *interrupt) {
    cJSON *probe_config = cJSON_Duplicate(config, true);
    cJSON *options = cJSON_GetObjectItemCaseSensitive(probe_config, "options");
    if (!options)
        options = cJSON_AddObjectToObject(probe_config, "options");
    cJSON_AddStringToObject(options, "connect_timeout", "3");
    struct pg_connection *connection;
    struct error *error = pg_connect(probe_config, PG_FOR_PROBE, interrupt, &connection);
    bool is_reached = !error;
    error_free(error);
    pg_close(connection);
    cJSON_Delete(probe_config);
    return is_reached;
}

static const struct driver driver = {
    .engine = "postgres",
    .create = create,
    .destroy = destroy,
    .check = pg_check,
    .capture = pg_capture,
    .reset = reset,
    .drop = drop,
    .close = close_source,
    .now = now,
    .reaches = reaches,
    .fetch = pg_fetch,
    .snapshot = pg_snapshot,
    .scans = &pg_scans,
};

const struct kind postgres_source_kind =
    SOURCE_KIND("db.cdc.postgres", "pipeline/postgres/schema.lua", &driver);
