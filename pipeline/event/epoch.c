#include "pipeline/event/epoch.h"

#include <openssl/rand.h>
#include <pthread.h>

#include "runtime/base/memory.h"
#include "runtime/base/sorted.h"

struct epoch {
    uint64_t after;
    uint64_t id;
};

struct history {
    struct history *next;
    uint32_t journal;
    struct epoch *epochs; /* in order of `after` */
    size_t count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct history *histories;

static struct history *history_of(uint32_t journal) {
    struct history *history = histories;
    while (history && history->journal != journal)
        history = history->next;
    return history;
}

static bool begins_before(const void *epoch, const void *sequence) {
    return ((const struct epoch *)epoch)->after < *(const uint64_t *)sequence;
}

/* How many epochs begin before `sequence`. */
static size_t count_before(const struct history *history, uint64_t sequence) {
    return history ? sorted_count_before(history->epochs, history->count, sizeof *history->epochs,
                                         &sequence, begins_before)
                   : 0;
}

void epoch_begin(uint32_t journal, uint64_t after, uint64_t id) {
    pthread_mutex_lock(&lock);
    struct history *history = history_of(journal);
    if (!history) {
        history = memory_alloc(sizeof *history);
        *history = (struct history){.next = histories, .journal = journal};
        histories = history;
    }
    history->count = count_before(history, after) + 1;
    history->epochs = memory_resize(history->epochs, history->count, sizeof *history->epochs);
    history->epochs[history->count - 1] = (struct epoch){after, id};
    pthread_mutex_unlock(&lock);
}

uint64_t epoch_of(uint32_t journal, uint64_t sequence) {
    pthread_mutex_lock(&lock);
    const struct history *history = history_of(journal);
    size_t count = count_before(history, sequence);
    uint64_t id = count ? history->epochs[count - 1].id : 0;
    pthread_mutex_unlock(&lock);
    return id;
}

uint64_t epoch_new_id(uint64_t last) {
    uint32_t step;
    if (RAND_bytes((unsigned char *)&step, sizeof step) != 1)
        abort();
    return last + 1 + step;
}
