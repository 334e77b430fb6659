/* Numbered, hashed migrations. A store records each as its path and the SHA-256 of its text. Only
 * the file's name identifies it, so its folder is free to move. */
#include <openssl/sha.h>
#include <string.h>

#include "runtime/base/embedded.h"
#include "runtime/log/log.h"
#include "runtime/store/backend.h"

#define TWIN_SUFFIX ".postgres.sql"

struct migration {
    const struct embedded_file *file;
    char *hash;
    bool applied;
};

struct history {
    struct store *store;
    struct migration *known;
    size_t count;
};

static char *hash_of(const struct embedded_file *file) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)file->data, file->size, digest);
    struct buffer hex = {0};
    buffer_put_hex(&hex, (struct slice){(const char *)digest, sizeof digest});
    return buffer_take(&hex);
}

/* What Postgres applies in place of `file`. */
static const struct embedded_file *twin_of(const struct embedded_file *file) {
    char *path = text_format("%.*s" TWIN_SUFFIX, (int)strcspn(file->path, "."), file->path);
    const struct embedded_file *twin = embedded_find(path);
    free(path);
    return twin ? twin : file;
}

/* Embedded files are sorted by path, and so by number. */
static void add_folder(struct history *history, const char *folder) {
    for (const struct embedded_file *file = embedded_files; file->path; file++) {
        if (!text_has_prefix(file->path, folder) || strstr(file->path, TWIN_SUFFIX))
            continue;
        const struct embedded_file *own = store_is_remote(history->store) ? twin_of(file) : file;
        history->known = memory_resize(history->known, history->count + 1, sizeof *history->known);
        history->known[history->count++] = (struct migration){own, hash_of(own), false};
    }
}

static struct error *match_applied(const struct store_row *row, void *data) {
    struct history *history = data;
    const char *name = basename(row_text(row, 0));
    for (size_t i = 0; i < history->count; i++) {
        struct migration *migration = &history->known[i];
        if (strcmp(name, basename(migration->file->path)) != 0)
            continue;
        migration->applied = true;
        if (slice_equal(row_bytes(row, 1), slice_of(migration->hash)))
            return NULL;
    }
    const char *path = history->store->name;
    const char *force = getenv("FORCE_MIGRATE");
    if (force && strcmp(force, "true") == 0) {
        log_warn(NULL, "%s has the unknown migration %s; going on, as FORCE_MIGRATE is true", path,
                 row_text(row, 0));
        return NULL;
    }
    struct error *error = error_new(
        ERROR_CONFLICT,
        "%s has a migration that this moontail does not know (%s) and was left as it is; run the "
        "version that wrote it, or set FORCE_MIGRATE=true",
        path, row_text(row, 0));
    return error_with_code(error, "UNKNOWN_MIGRATION");
}

static struct error *apply_missing(struct store *store, void *data) {
    struct history *history = data;
    TRY(store_script(store, "CREATE TABLE IF NOT EXISTS moontail_migrations "
                            "(name TEXT PRIMARY KEY, hash TEXT NOT NULL) WITHOUT ROWID;"));
    TRY(store_each(store, match_applied, history, "SELECT name, hash FROM moontail_migrations",
                   ""));
    for (size_t i = 0; i < history->count; i++) {
        const struct migration *migration = &history->known[i];
        if (migration->applied)
            continue;
        TRY(store_script(store, migration->file->data));
        TRY(store_run(store, "INSERT INTO moontail_migrations VALUES (?, ?)", "tt",
                      migration->file->path, migration->hash));
    }
    return NULL;
}

struct error *store_migrate(struct store *store, const char *const *folders) {
    struct history history = {.store = store};
    for (; *folders; folders++)
        add_folder(&history, *folders);
    struct error *error = store_transact(store, apply_missing, &history);
    for (size_t i = 0; i < history.count; i++)
        free(history.known[i].hash);
    free(history.known);
    return error;
}
