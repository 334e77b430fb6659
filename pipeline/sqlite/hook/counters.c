#include "pipeline/sqlite/hook/counters.h"

static struct counts true_counts(sqlite3 *handle) {
    return (struct counts){sqlite3_last_insert_rowid(handle), sqlite3_changes64(handle),
                           sqlite3_total_changes64(handle)};
}

struct counts counters_pause(const struct counters *counters, sqlite3 *handle) {
    struct counts counts = true_counts(handle);
    int64_t changed_since = counts.total_changes - counters->after.total_changes;
    if (changed_since == 0 && counts.changes == counters->after.changes)
        counts.changes = counters->user.changes;
    counts.total_changes = counters->user.total_changes + changed_since;
    return counts;
}

void counters_resume(struct counters *counters, sqlite3 *handle, struct counts before) {
    sqlite3_set_last_insert_rowid(handle, before.last_rowid);
    counters->user = before;
    counters->after = true_counts(handle);
}

static struct counts counts_of(sqlite3_context *call) {
    return counters_pause(sqlite3_user_data(call), sqlite3_context_db_handle(call));
}

static void changes(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count, (void)arguments;
    sqlite3_result_int64(call, counts_of(call).changes);
}

static void total_changes(sqlite3_context *call, int count, sqlite3_value **arguments) {
    (void)count, (void)arguments;
    sqlite3_result_int64(call, counts_of(call).total_changes);
}

struct error *counters_attach(struct counters *counters, sqlite3 *handle) {
    const int flags = SQLITE_UTF8 | SQLITE_INNOCUOUS;
    *counters = (struct counters){0};
    TRY(sqlite_check(handle, sqlite3_create_function(handle, "changes", 0, flags, counters, changes,
                                                     NULL, NULL)));
    return sqlite_check(handle, sqlite3_create_function(handle, "total_changes", 0, flags, counters,
                                                        total_changes, NULL, NULL));
}
