#include "pipeline/sqlite/pending.h"

#include "runtime/base/clock.h"

enum {
    POLL_MS = 5,
    WANTED_MS = 2000, /* a scan that waits asks again well within this time */
};

void pending_tables_init(struct pending_tables *pending) {
    *pending = (struct pending_tables){0};
    pthread_mutex_init(&pending->lock, NULL);
}

void pending_tables_free(struct pending_tables *pending) {
    map_clear(&pending->names);
    pthread_mutex_destroy(&pending->lock);
}

void pending_tables_add(struct pending_tables *pending, const char *table) {
    pthread_mutex_lock(&pending->lock);
    map_put(&pending->names, slice_of(table), 0);
    pthread_mutex_unlock(&pending->lock);
}

void pending_tables_replace(struct pending_tables *pending, struct map names) {
    pthread_mutex_lock(&pending->lock);
    map_clear(&pending->names);
    pending->names = names;
    pending->is_stalled = false;
    pthread_mutex_unlock(&pending->lock);
}

void pending_tables_stall(struct pending_tables *pending) {
    pthread_mutex_lock(&pending->lock);
    pending->is_stalled = true;
    pthread_mutex_unlock(&pending->lock);
}

struct error *pending_tables_wait(struct pending_tables *pending, const char *table,
                                  const struct interrupt *interrupt) {
    while (pending_tables_has(pending, table)) {
        pthread_mutex_lock(&pending->lock);
        bool is_stalled = pending->is_stalled;
        pthread_mutex_unlock(&pending->lock);
        if (is_stalled)
            return error_new(ERROR_UNAVAILABLE,
                             "capture stopped during the first reading of %s; try "
                             "again once the source runs",
                             table);
        TRY(interrupt_wait(interrupt, -1, 0, POLL_MS, NULL));
    }
    return NULL;
}

bool pending_tables_has(struct pending_tables *pending, const char *table) {
    pthread_mutex_lock(&pending->lock);
    bool has = map_find(&pending->names, slice_of(table)) != NULL;
    if (has)
        pending->refused_ms = clock_monotonic_ms();
    pthread_mutex_unlock(&pending->lock);
    return has;
}

bool pending_tables_is_empty(struct pending_tables *pending) {
    pthread_mutex_lock(&pending->lock);
    bool is_empty = map_count(&pending->names) == 0;
    pthread_mutex_unlock(&pending->lock);
    return is_empty;
}

bool pending_tables_is_wanted(struct pending_tables *pending) {
    pthread_mutex_lock(&pending->lock);
    bool is_wanted = map_count(&pending->names) && pending->refused_ms &&
                     clock_monotonic_ms() - pending->refused_ms < WANTED_MS;
    pthread_mutex_unlock(&pending->lock);
    return is_wanted;
}
