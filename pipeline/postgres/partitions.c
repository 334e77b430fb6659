#include "pipeline/postgres/partitions.h"

#include <pthread.h>

#include "pipeline/source/scan_driver.h"

struct pg_partitions {
    pthread_mutex_t lock;
    uint64_t *pairs; /* in order */
    size_t count;
};

static uint64_t pair_of(Oid table, const char *partition, char **end) {
    return (uint64_t)table << 32 | strtoul(partition, end, 10);
}

static int compare_pairs(const void *first, const void *second) {
    uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;
    return (a > b) - (a < b);
}

struct pg_partitions *pg_partitions_create(void) {
    struct pg_partitions *known = memory_alloc(sizeof *known);
    pthread_mutex_init(&known->lock, NULL);
    known->pairs = memory_alloc(sizeof *known->pairs);
    return known;
}

void pg_partitions_destroy(struct pg_partitions *known) {
    pthread_mutex_destroy(&known->lock);
    free(known->pairs);
    free(known);
}

void pg_partitions_set(struct pg_partitions *known, const struct pg_fingerprints *fingerprints) {
    pthread_mutex_lock(&known->lock);
    known->count = 0;
    MAP_EACH (const struct pg_fingerprint, table, &fingerprints->by_oid) {
        CONFIG_EACH (part, json_get(table->notes, "parts")) {
            known->pairs = memory_resize(known->pairs, known->count + 1, sizeof *known->pairs);
            known->pairs[known->count++] = pair_of(table->oid, part->string, NULL);
        }
    }
    qsort(known->pairs, known->count, sizeof *known->pairs, compare_pairs);
    pthread_mutex_unlock(&known->lock);
}

struct error *pg_partitions_check(struct pg_partitions *known, Oid table, const char *list) {
    bool has_all = true;
    pthread_mutex_lock(&known->lock);
    for (char *at = (char *)list; has_all && at && *at;) {
        uint64_t pair = pair_of(table, at, &at);
        has_all = bsearch(&pair, known->pairs, known->count, sizeof pair, compare_pairs);
    }
    pthread_mutex_unlock(&known->lock);
    return has_all ? NULL : scan_busy("a new partition to reach the journal");
}
