/* The virtual table through which the hook follows a transaction. It holds no rows. */
#include "pipeline/sqlite/hook/hook.h"

struct transaction_table {
    sqlite3_vtab base;
    struct hook *hook;
};

static struct hook *hook_from(sqlite3_vtab *table) {
    return CONTAINER_OF(table, struct transaction_table, base)->hook;
}

static int on_connect(sqlite3 *handle, void *hook, int count, const char *const *arguments,
                      sqlite3_vtab **connected, char **message) {
    (void)count, (void)arguments, (void)message;
    int result = sqlite3_declare_vtab(handle, "CREATE TABLE x (unused)");
    if (result == SQLITE_OK) {
        struct transaction_table *table = memory_alloc(sizeof *table);
        table->hook = hook;
        *connected = &table->base;
    }
    return result;
}

static int on_disconnect(sqlite3_vtab *table) {
    free(table);
    return SQLITE_OK;
}

static int refuse_query(sqlite3_vtab *table, sqlite3_index_info *plan) {
    (void)table, (void)plan;
    return SQLITE_CONSTRAINT;
}

static int on_insert(sqlite3_vtab *table, int count, sqlite3_value **values, sqlite3_int64 *rowid) {
    (void)table, (void)count, (void)values;
    *rowid = 0;
    return SQLITE_OK;
}

static int on_begin(sqlite3_vtab *table) {
    hook_from(table)->joined = true;
    return SQLITE_OK;
}

static struct error *write_outboxes(struct hook *hook) {
    TRY(hook_record_catalogs(hook));
    EACH_RECORDING (recorder, hook) {
        TRY(recorder_write(recorder, hook->handle));
    }
    return NULL;
}

static int on_sync(sqlite3_vtab *table) {
    struct hook *hook = hook_from(table);
    if (hook->failure)
        return SQLITE_OK; /* the commit hook refuses */
    struct counts before = counters_pause(&hook->counters, hook->handle);
    struct error *error = write_outboxes(hook);
    counters_resume(&hook->counters, hook->handle, before);
    return hook_fail(hook, error);
}

static int on_commit(sqlite3_vtab *table) {
    struct hook *hook = hook_from(table);
    EACH_RECORDING (recorder, hook) {
        recorder_commit(recorder);
    }
    hook->joined = false;
    hook->file_version = hook_file_version(hook);
    return SQLITE_OK;
}

static int on_rollback(sqlite3_vtab *table) {
    struct hook *hook = hook_from(table);
    EACH_RECORDING (recorder, hook) {
        recorder_rollback(recorder);
    }
    hook->joined = false;
    return SQLITE_OK;
}

static int on_savepoint(sqlite3_vtab *table, int level) {
    struct hook *hook = hook_from(table);
    EACH_RECORDING (recorder, hook) {
        if (recorder->unread_kind)
            hook_fail(hook, recorder_settle(recorder));
        recorder_savepoint(recorder, level);
    }
    return SQLITE_OK;
}

static int on_rollback_to(sqlite3_vtab *table, int level) {
    struct hook *hook = hook_from(table);
    EACH_RECORDING (recorder, hook) {
        recorder_rollback_to(recorder, level);
    }
    return SQLITE_OK;
}

const sqlite3_module hook_transaction_module = {
    .iVersion = 2,
    .xConnect = on_connect,
    .xDisconnect = on_disconnect,
    .xBestIndex = refuse_query,
    .xUpdate = on_insert,
    .xBegin = on_begin,
    .xSync = on_sync,
    .xCommit = on_commit,
    .xRollback = on_rollback,
    .xSavepoint = on_savepoint,
    .xRollbackTo = on_rollback_to,
};
