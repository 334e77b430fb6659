/* Ends all that the host is doing at a given time, by timers of the kernel. The first has the host
 * start over, as runtime/host/deadline.h describes. A suspended process cannot do that, and on
 * waking its other threads could write before the loop's thread has stopped them. So the second
 * timer kills it where it stands, which also frees its locks in the destination. */
#pragma once

#include "runtime/base/error.h"

/* By fence_now_ms. Zero is never. */
struct fence_times {
    int64_t restart_ms;
    int64_t kill_ms;
};

struct fence;

/* It also counts while the machine sleeps. Any thread. */
int64_t fence_now_ms(void);

/* These are for the loop. */
MUST_CHECK struct error *fence_create(struct fence **fence);
void fence_set(struct fence *fence, struct fence_times times);
void fence_destroy(struct fence *fence);
