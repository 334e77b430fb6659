#include "modules/sql/sqlite/connection.h"

#include "data/sqlite/sqlite.h"
#include "modules/sql/database.h"
#include "runtime/base/clock.h"

enum { INTERRUPT_CHECK_MS = 20 };

struct sqlite_database *sqlite_database_of(const struct entry *entry) {
    return entry && entry->kind == &sql_sqlite_kind ? database_of(entry)->self : NULL;
}

const char *sqlite_database_path(const struct sqlite_database *database) {
    return database->path;
}

void sqlite_database_observe(struct sqlite_database *database, struct sqlite_observer *observer) {
    database->observer = observer;
}

struct sqlite_observer *sqlite_database_observer(struct sqlite_database *database) {
    return database->observer;
}

static struct error *await_turn(struct sqlite_database *database, const struct list *waiter,
                                const struct interrupt *interrupt, int timeout_ms) {
    int64_t deadline = timeout_ms < 0 ? INT64_MAX : clock_monotonic_ms() + timeout_ms;
    while (database->taken || database->waiters.next != waiter) {
        int64_t now = clock_monotonic_ms();
        if (interrupt_raised(interrupt))
            return error_new(ERROR_CANCELED, "interrupted");
        if (now >= deadline)
            return error_new(ERROR_TIMEOUT, "a script's transaction holds the database");
        int64_t until = deadline - now < INTERRUPT_CHECK_MS ? deadline : now + INTERRUPT_CHECK_MS;
        struct timespec time = {until / 1000, until % 1000 * 1000000};
        pthread_cond_clockwait(&database->turn_ended, &database->turn_lock, CLOCK_MONOTONIC, &time);
    }
    database->taken = true;
    return NULL;
}

struct error *sqlite_database_take_turn(struct sqlite_database *database,
                                        const struct interrupt *interrupt, int timeout_ms) {
    struct list waiter;
    pthread_mutex_lock(&database->turn_lock);
    list_append(&database->waiters, &waiter);
    struct error *error = await_turn(database, &waiter, interrupt, timeout_ms);
    list_remove(&waiter);
    pthread_mutex_unlock(&database->turn_lock);
    return error;
}

void sqlite_database_end_turn(struct sqlite_database *database) {
    pthread_mutex_lock(&database->turn_lock);
    database->taken = false;
    pthread_mutex_unlock(&database->turn_lock);
    pthread_cond_broadcast(&database->turn_ended);
}

sqlite3 *sqlite_database_pause(struct sqlite_database *database) {
    pthread_mutex_lock(&database->handle_lock);
    return database->handle;
}

void sqlite_database_resume(struct sqlite_database *database) {
    if (database->handle)
        sqlite_set_interrupt(database->handle, NULL);
    pthread_mutex_unlock(&database->handle_lock);
}

struct error *sqlite_database_borrow(struct sqlite_database *database,
                                     const struct interrupt *interrupt, int timeout_ms,
                                     sqlite3 **handle) {
    TRY(sqlite_database_take_turn(database, interrupt, timeout_ms));
    *handle = sqlite_database_pause(database);
    if (!*handle) {
        sqlite_database_return(database);
        return error_new(ERROR_UNAVAILABLE, "the database is not open");
    }
    sqlite_set_interrupt(*handle, interrupt);
    return NULL;
}

void sqlite_database_return(struct sqlite_database *database) {
    sqlite_database_resume(database);
    sqlite_database_end_turn(database);
}

static bool is_any(const char *name, const char *const *names) {
    for (; name && *names; names++) {
        if (sqlite3_stricmp(name, *names) == 0)
            return true;
    }
    return false;
}

/* The authorizer, which keeps scripts from opening other files and from changing settings of the
 * whole process. VACUUM INTO attaches its target, so it is refused like any ATTACH. A plain VACUUM
 * attaches a file without a name, which is allowed. */
static int authorize(void *data, int action, const char *first, const char *second,
                     const char *schema, const char *trigger) {
    static const char *const nameless[] = {"", NULL};
    static const char *const pragmas[] = {"temp_store_directory", "data_store_directory",
                                          "hard_heap_limit", "soft_heap_limit", NULL};
    static const char *const functions[] = {"load_extension", "fts3_tokenizer", NULL};
    (void)schema;
    (void)trigger;
    const struct sqlite_database *database = data;
    bool denied = (action == SQLITE_ATTACH && !is_any(first, nameless)) ||
                  (action == SQLITE_PRAGMA && is_any(first, pragmas)) ||
                  (action == SQLITE_FUNCTION && is_any(second, functions));
    return denied && database->runs_script ? SQLITE_DENY : SQLITE_OK;
}

struct error *sqlite_database_open(struct sqlite_database *database) {
    if (database->handle)
        return NULL;
    TRY(sqlite_open(database->path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, &database->handle));
    sqlite3_db_config(database->handle, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_set_authorizer(database->handle, authorize, database);
    return NULL;
}

void sqlite_database_close(struct sqlite_database *database) {
    struct sqlite_observer *observer = database->observer;
    if (observer && database->handle)
        observer->closing(observer, database->handle);
    cache_clear(&database->cache);
    sqlite3_close_v2(database->handle);
    database->handle = NULL;
}

struct sqlite_database *sqlite_database_create(const char *path) {
    struct sqlite_database *database = memory_alloc(sizeof *database);
    database->path = text_copy(path);
    pthread_mutex_init(&database->turn_lock, NULL);
    pthread_cond_init(&database->turn_ended, NULL);
    pthread_mutex_init(&database->handle_lock, NULL);
    return database;
}

void sqlite_database_destroy(struct sqlite_database *database) {
    struct sqlite_observer *observer = database->observer;
    if (observer)
        observer->release(observer);
    pthread_mutex_destroy(&database->handle_lock);
    pthread_cond_destroy(&database->turn_ended);
    pthread_mutex_destroy(&database->turn_lock);
    free(database->path);
    free(database);
}
