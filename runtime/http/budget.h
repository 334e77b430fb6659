/* One server's budget for the answers that its clients have yet to read. It keeps them within a
 * limit in three steps, so that clients that read promptly are served whatever the others do:
 *
 *   - answers that may be cut short, such as pages, get less room as the budget fills;
 *   - only a few long answers are made at a time, and none is begun while the budget is spent;
 *   - when the budget runs low, the answers that have waited longest for their clients are dropped.
 */
#pragma once

#include <stdint.h>

#include "runtime/base/list.h"
#include "runtime/loop/loop.h"

/* One connection's part in a budget. A zeroed one has none. */
struct share {
    size_t bytes;
    int64_t since_ms;
    struct list holding;

    bool has_turn;
    void (*resume)(void *data);
    void *data;
    struct list waiting;
};

/* Set the first three, then call budget_start. */
struct budget {
    size_t limit;
    int64_t
        request_timeout_ms; /* how long an answer may wait while over half of the limit is in use */
    void (*drop)(struct share *share); /* closes the connection */

    size_t used;
    unsigned turns;
    struct list holders; /* oldest first */
    struct list waiters; /* in the order of their turns */
    struct post admit;
    struct timer *sweep;
};

void budget_start(struct budget *budget);
/* Once every share is released. */
void budget_stop(struct budget *budget);

/* How large an answer that can be cut short may grow just now. */
size_t budget_room(const struct budget *budget);

/* True if the share has a turn to make an answer, or gets one now. Otherwise `resume` is called
 * when it has one, unless budget_end_turn comes first. */
bool budget_take_turn(struct budget *budget, struct share *share, void (*resume)(void *data),
                      void *data);
void budget_end_turn(struct budget *budget, struct share *share);

/* Counts an answer until budget_release. */
void budget_hold(struct budget *budget, struct share *share, size_t bytes);
void budget_release(struct budget *budget, struct share *share);
/* Drops the oldest answer if its client is slow to read it, and says whether it did. */
bool budget_drop_slow(struct budget *budget);
