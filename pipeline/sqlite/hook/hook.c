#include "pipeline/sqlite/hook/hook.h"

#include "runtime/base/clock.h"

/* How long a recorder outlives its source. A reload takes far less. */
enum { ORPHAN_MS = 10 * 60 * 1000 };

/* SQLite's default is 1,000 pages. The outbox doubles what is written to the WAL, but mostly in the
 * same few pages, so checkpoints can be rarer. */
enum { CHECKPOINT_PAGES = 4000 };

int hook_fail(struct hook *hook, struct error *error) {
    if (!error)
        return SQLITE_OK;
    if (hook->failure) {
        error_free(error);
    } else {
        hook->failure =
            error_wrap(error, "the transaction cannot be captured, so it cannot commit");
        hook->failure_is_unreported = true;
    }
    return SQLITE_ERROR;
}

unsigned hook_file_version(const struct hook *hook) {
    unsigned version = 0;
    sqlite3_file_control(hook->handle, NULL, SQLITE_FCNTL_DATA_VERSION, &version);
    return version;
}

struct error *hook_refresh(struct hook *hook) {
    TRY(sqlite_check(hook->handle, sqlite3_step(hook->schema_version)));
    int64_t version = sqlite3_column_int64(hook->schema_version, 0);
    sqlite3_reset(hook->schema_version);
    EACH_RECORDING (recorder, hook) {
        TRY(recorder_refresh(recorder, hook->handle, version));
    }
    return NULL;
}

static struct error *join(struct hook *hook) {
    if (hook->joined)
        return NULL;
    struct counts before = counters_pause(&hook->counters, hook->handle);
    struct error *error = query_step(hook->join);
    counters_resume(&hook->counters, hook->handle, before);
    return error;
}

struct error *hook_record_catalogs(struct hook *hook) {
    TRY(hook_refresh(hook));
    EACH_RECORDING (recorder, hook) {
        if (!recorder->catalog_is_recorded)
            TRY(join(hook));
        if (hook->joined)
            TRY(recorder_settle(recorder));
    }
    return NULL;
}

/* Records one change. The write lock is held by now, so no other process can change the schema
 * before the commit, and one check of it is enough. Only a change to a captured table joins the
 * virtual table to the transaction: FTS writes to its own tables during the commit, when it is too
 * late to join. */
static struct error *record(struct hook *hook, const char *name, const struct row_change *change) {
    if (!hook->schema_checked)
        TRY(hook_refresh(hook));
    hook->schema_checked = true;
    EACH_RECORDING (recorder, hook) {
        struct table *table = catalog_find(&recorder->catalog, name);
        if (!table)
            continue;
        TRY(join(hook));
        TRY(recorder_add(recorder, hook->handle, table, change));
    }
    return NULL;
}

static void unstamp(struct hook *hook) {
    for (struct recorder *recorder = hook->recorders; recorder; recorder = recorder->next)
        recorder_unstamp(recorder);
}

static void on_change(void *data, sqlite3 *handle, int op, const char *schema, const char *name,
                      sqlite3_int64 old_rowid, sqlite3_int64 new_rowid) {
    (void)handle;
    struct hook *hook = data;
    unstamp(hook);
    if (hook->failure || strcmp(schema, "main") != 0 || catalog_is_internal(name))
        return;
    struct row_change change = {op, old_rowid, new_rowid, {0}};
    if (hook->has_context)
        change.context = (struct slice){buffer_text(&hook->context), hook->context.size};
    hook_fail(hook, record(hook, name, &change));
}

static int on_commit(void *data) {
    struct hook *hook = data;
    unstamp(hook);
    for (struct recorder *recorder = hook->recorders; recorder; recorder = recorder->next)
        tally_begin_commit(&recorder->tally, recorder->first_row);
    hook->failure_is_unreported = hook->failure;
    return hook->failure != NULL;
}

static void set_context(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count;
    struct hook *hook = sqlite3_user_data(call);
    const unsigned char *text = sqlite3_value_text(arguments[0]);
    buffer_clear(&hook->context);
    buffer_put(&hook->context, text, sqlite3_value_bytes(arguments[0]));
    hook->has_context = true;
    EACH_RECORDING (recorder, hook) {
        recorder->has_context = false;
    }
}

/* A `DELETE FROM t` that was prepared without the hook would empty the table without calling it.
 * Changing any of the connection's flags has every statement prepared again. */
static void expire_statements(sqlite3 *handle) {
    sqlite3_db_config(handle, SQLITE_DBCONFIG_TRIGGER_EQP, 1, NULL);
    sqlite3_db_config(handle, SQLITE_DBCONFIG_TRIGGER_EQP, 0, NULL);
}

/* If triggers have taken over since the last statement, the recording has ended. It starts afresh
 * if the hook is wanted again. */
static void stop_if_forgotten(struct recorder *recorder) {
    if (atomic_exchange(&recorder->was_forgotten, false)) {
        recorder_stop(recorder);
        tally_close(&recorder->tally);
    }
}

static void detach(struct sqlite_observer *observer, sqlite3 *handle) {
    struct hook *hook = CONTAINER_OF(observer, struct hook, observer);
    sqlite3_preupdate_hook(handle, NULL, NULL);
    if (!sqlite3_get_autocommit(handle))
        error_free(sqlite_exec(handle, "ROLLBACK"));
    EACH_RECORDING (recorder, hook) {
        stop_if_forgotten(recorder);
        if (recorder->insert)
            recorder_detach(recorder, handle);
    }
    sqlite3_finalize(hook->join);
    sqlite3_finalize(hook->schema_version);
    hook->join = hook->schema_version = NULL;
    hook->handle = NULL;
}

static struct error *attach(struct hook *hook, sqlite3 *handle) {
    TRY(sqlite_check(handle, sqlite3_create_module(handle, "moontail_transaction",
                                                   &hook_transaction_module, hook)));
    TRY(sqlite_check(handle, sqlite3_create_function(handle, "moontail_context", 1, SQLITE_UTF8,
                                                     hook, set_context, NULL, NULL)));
    TRY(counters_attach(&hook->counters, handle));
    if (!hook->schema_version)
        TRY(sqlite_prepare(handle, "PRAGMA main.schema_version", &hook->schema_version));
    TRY(sqlite_prepare(handle, "INSERT INTO main.moontail_transaction VALUES (0)", &hook->join));
    sqlite3_preupdate_hook(handle, on_change, hook);
    sqlite3_commit_hook(handle, on_commit, hook);
    sqlite3_wal_autocheckpoint(handle, CHECKPOINT_PAGES);
    expire_statements(handle);
    hook->handle = handle;
    return NULL;
}

static struct error *retire(struct hook *hook, struct recorder *recorder) {
    struct counts before = counters_pause(&hook->counters, hook->handle);
    struct error *error = recorder_put_missed(recorder, hook->handle,
                                              "the source was not in the manifest for a time");
    counters_resume(&hook->counters, hook->handle, before);
    if (!error)
        recorder->until_ms = 0;
    return error;
}

static struct error *update_recorder(struct hook *hook, struct recorder *recorder) {
    if (recorder->next_config) {
        cJSON_Delete(recorder->config);
        recorder->config = atomic_exchange(&recorder->next_config, NULL);
        recorder->schema_version = -1;
        recorder->tracing = TRACING_LOST;
        recorder->has_stored_catalog = false;
    }
    stop_if_forgotten(recorder);
    int64_t until_ms = recorder->until_ms;
    if (until_ms && !recorder->insert)
        TRY(recorder_start(recorder, hook->handle));
    if (until_ms && until_ms != INT64_MAX && until_ms < clock_monotonic_ms())
        TRY(retire(hook, recorder));
    if (!recorder->until_ms) {
        recorder_stop(recorder);
        tally_close(&recorder->tally);
    }
    return NULL;
}

struct error *hook_update(struct hook *hook, sqlite3 *handle) {
    if (!hook->handle)
        TRY(attach(hook, handle));
    for (struct recorder *recorder = hook->recorders; recorder; recorder = recorder->next)
        TRY(update_recorder(hook, recorder));
    return NULL;
}

static struct error *before_statement(struct sqlite_observer *observer, sqlite3 *handle) {
    struct hook *hook = CONTAINER_OF(observer, struct hook, observer);
    if (sqlite3_get_autocommit(handle)) {
        TRY(error_wrap(hook_update(hook, handle), "cannot start to capture"));
        hook->schema_checked = false;
    }
    EACH_RECORDING (recorder, hook) {
        if (recorder->tracing == TRACING_UNDONE)
            TRY(hook_refresh(hook));
    }
    if (hook->handle)
        hook->file_version = hook_file_version(hook);
    return NULL;
}

static struct error *report_failure(struct hook *hook, struct error *error) {
    if (!hook->failure_is_unreported)
        return error;
    hook->failure_is_unreported = false;
    error_free(error);
    return error_copy(hook->failure);
}

/* After a failure the outbox may be gone, so the next statement starts the recorders afresh. */
struct error *hook_end_turn(struct hook *hook, struct error *error) {
    error = report_failure(hook, error);
    hook->has_context = false;
    EACH_RECORDING (recorder, hook) {
        error_free(
            tally_settle(&recorder->tally, recorder->tag, hook->handle, recorder->data_version));
    }
    if (hook->failure) {
        error_free(hook->failure);
        hook->failure = NULL;
        EACH_RECORDING (recorder, hook) {
            recorder_stop(recorder);
        }
    }
    return error;
}

/* No hook sees a change of schema. One that committed by itself is recorded here, a moment later;
 * if that fails, or the host dies first, the next transaction records it. */
static struct error *after_statement(struct sqlite_observer *observer, sqlite3 *handle,
                                     struct error *error) {
    struct hook *hook = CONTAINER_OF(observer, struct hook, observer);
    if (!hook->handle)
        return error;
    EACH_RECORDING (recorder, hook) {
        hook_fail(hook, recorder_end_statement(recorder, handle, error != NULL));
    }
    if (!hook->failure && sqlite3_txn_state(handle, "main") == SQLITE_TXN_WRITE)
        hook_fail(hook, hook_record_catalogs(hook));
    if (!sqlite3_get_autocommit(handle))
        return report_failure(hook, error);
    if (!hook->failure && hook->file_version != hook_file_version(hook))
        error_free(hook_end_turn(hook, hook_record_catalogs(hook)));
    return hook_end_turn(hook, error);
}

static void release(struct sqlite_observer *observer) {
    struct hook *hook = CONTAINER_OF(observer, struct hook, observer);
    for (struct recorder *recorder = hook->recorders, *next; recorder; recorder = next) {
        next = recorder->next;
        recorder_free(recorder);
    }
    error_free(hook->failure);
    buffer_free(&hook->context);
    free(hook);
}

struct hook *hook_of(struct sqlite_database *database) {
    struct sqlite_observer *observer = sqlite_database_observer(database);
    return observer ? CONTAINER_OF(observer, struct hook, observer) : NULL;
}

static struct recorder *find_recorder(struct sqlite_database *database, const char *tag) {
    struct hook *hook = hook_of(database);
    struct recorder *recorder = hook ? hook->recorders : NULL;
    while (recorder && strcmp(recorder->tag, tag) != 0)
        recorder = recorder->next;
    return recorder;
}

static struct error *add_recorder(struct sqlite_database *database, const char *tag,
                                  struct recorder **added) {
    struct recorder *recorder = memory_alloc(sizeof *recorder);
    struct error *error = interrupt_init(&recorder->committed);
    if (error) {
        free(recorder);
        return error;
    }
    recorder->tag = text_copy(tag);
    recorder->log.beside = sqlite_database_path(database);
    struct hook *hook = hook_of(database);
    if (!hook) {
        hook = memory_alloc(sizeof *hook);
        hook->observer = (struct sqlite_observer){.before = before_statement,
                                                  .after = after_statement,
                                                  .closing = detach,
                                                  .release = release};
        sqlite_database_observe(database, &hook->observer);
    }
    recorder->next = hook->recorders;
    hook->recorders = *added = recorder;
    return NULL;
}

struct error *hook_acquire(struct sqlite_database *database, const char *tag, const cJSON *config,
                           struct recorder **recorder) {
    *recorder = find_recorder(database, tag);
    if (!*recorder)
        TRY(add_recorder(database, tag, recorder));
    cJSON_Delete(atomic_exchange(&(*recorder)->next_config, cJSON_Duplicate(config, true)));
    (*recorder)->sources++;
    (*recorder)->until_ms = INT64_MAX;
    return NULL;
}

void hook_release(struct recorder *recorder) {
    if (--recorder->sources == 0 && recorder->until_ms)
        recorder->until_ms = clock_monotonic_ms() + ORPHAN_MS;
}

void hook_forget(struct sqlite_database *database, const char *tag) {
    struct recorder *recorder = find_recorder(database, tag);
    if (recorder) {
        recorder->until_ms = 0;
        recorder->was_forgotten = true;
    }
}
