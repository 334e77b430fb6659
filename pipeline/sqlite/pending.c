#include "pipeline/sqlite/pending.h"

void pending_tables_init(struct pending_tables *pending) {
    pending->names = (struct map){0};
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
    pthread_mutex_unlock(&pending->lock);
}

bool pending_tables_has(struct pending_tables *pending, const char *table) {
    pthread_mutex_lock(&pending->lock);
    bool has = map_find(&pending->names, slice_of(table)) != NULL;
    pthread_mutex_unlock(&pending->lock);
    return has;
}

bool pending_tables_is_empty(struct pending_tables *pending) {
    pthread_mutex_lock(&pending->lock);
    bool is_empty = map_count(&pending->names) == 0;
    pthread_mutex_unlock(&pending->lock);
    return is_empty;
}
