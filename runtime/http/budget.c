#include "runtime/http/budget.h"

#include <sys/param.h>

#include "runtime/base/clock.h"
#include "runtime/loop/timer.h"

enum {
    TURNS = 4,
    LEAST_ROOM = 16 << 10,
    SWEEP_MS = 100,
    /* A client is slow once it has had this long, and more at this rate for a large answer. */
    GRACE_MS = 1000,
    BYTES_PER_MS = 10000,
};

static bool is_spent(const struct budget *budget) {
    return budget->used >= budget->limit;
}

static bool is_low(const struct budget *budget) {
    return budget->used >= budget->limit / 2;
}

static bool has_free_turn(const struct budget *budget) {
    return budget->turns < TURNS && !is_spent(budget);
}

static void give_turn(struct budget *budget, struct share *share) {
    list_remove(&share->waiting);
    share->has_turn = true;
    budget->turns++;
}

/* One at a time, so that the answers that are ready go out in between. */
static void admit(struct post *post) {
    struct budget *budget = CONTAINER_OF(post, struct budget, admit);
    if (list_empty(&budget->waiters) || !has_free_turn(budget))
        return;
    struct share *share = CONTAINER_OF(budget->waiters.next, struct share, waiting);
    give_turn(budget, share);
    loop_post(post);
    share->resume(share->data);
}

static void admit_later(struct budget *budget) {
    if (!list_empty(&budget->waiters))
        loop_post(&budget->admit);
}

static bool drop_oldest(struct budget *budget, int64_t grace_ms) {
    int64_t now_ms = clock_monotonic_ms();
    LIST_EACH (link, &budget->holders) {
        struct share *share = CONTAINER_OF(link, struct share, holding);
        if (now_ms - share->since_ms >= grace_ms + (int64_t)(share->bytes / BYTES_PER_MS)) {
            budget_release(budget, share);
            budget->drop(share);
            return true;
        }
    }
    return false;
}

bool budget_drop_slow(struct budget *budget) {
    return drop_oldest(budget, GRACE_MS);
}

/* Whether answers compete for the budget. A single answer is never dropped, however large it is,
 * unless another is waiting to be made. */
static bool is_contended(const struct budget *budget) {
    return budget->holders.next != budget->holders.previous || !list_empty(&budget->waiters);
}

static void sweep(void *data) {
    struct budget *budget = data;
    bool dropped = true;
    while (dropped && is_low(budget) && is_contended(budget))
        dropped = drop_oldest(budget, is_spent(budget) ? GRACE_MS : budget->request_timeout_ms);
    if (is_low(budget))
        timer_start(budget->sweep, SWEEP_MS);
}

void budget_start(struct budget *budget) {
    budget->admit.run = admit;
    budget->sweep = timer_create_for(sweep, budget);
}

void budget_stop(struct budget *budget) {
    loop_unpost(&budget->admit);
    timer_destroy(budget->sweep);
}

/* Large answers share the first half of the limit. The second is left for small ones. */
size_t budget_room(const struct budget *budget) {
    return is_low(budget) ? LEAST_ROOM : MAX(LEAST_ROOM, (budget->limit / 2 - budget->used) / 4);
}

/* Turns are given in order of arrival, except while the budget is spent. The clients in line may
 * then be the ones that do not read their answers, and a new client would have to wait for each of
 * them to be dropped. */
bool budget_take_turn(struct budget *budget, struct share *share, void (*resume)(void *data),
                      void *data) {
    if (!share->has_turn && has_free_turn(budget))
        give_turn(budget, share);
    if (share->has_turn)
        return true;
    share->resume = resume;
    share->data = data;
    list_remove(&share->waiting);
    bool goes_first = is_spent(budget) && !list_empty(&budget->waiters);
    list_append(goes_first ? budget->waiters.next : &budget->waiters, &share->waiting);
    return false;
}

void budget_end_turn(struct budget *budget, struct share *share) {
    list_remove(&share->waiting);
    budget->turns -= share->has_turn;
    share->has_turn = false;
    admit_later(budget);
}

void budget_hold(struct budget *budget, struct share *share, size_t bytes) {
    share->bytes = bytes;
    share->since_ms = clock_monotonic_ms();
    list_append(&budget->holders, &share->holding);
    budget->used += bytes;
    if (is_low(budget) && !timer_active(budget->sweep))
        timer_start(budget->sweep, SWEEP_MS);
}

void budget_release(struct budget *budget, struct share *share) {
    list_remove(&share->holding);
    budget->used -= share->bytes;
    share->bytes = 0;
    admit_later(budget);
}
