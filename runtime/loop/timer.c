#include "runtime/loop/timer.h"

#include "runtime/loop/loop.h"

struct timer {
    uv_timer_t handle;
    void (*fire)(void *data);
};

static void on_timer(uv_timer_t *handle) {
    CONTAINER_OF(handle, struct timer, handle)->fire(handle->data);
}

struct timer *timer_create_for(void (*fire)(void *data), void *data) {
    struct timer *timer = memory_alloc(sizeof *timer);
    uv_timer_init(loop_get(), &timer->handle);
    timer->handle.data = data;
    timer->fire = fire;
    return timer;
}

/* A timer that restarted itself with no delay would keep libuv from ever polling. */
static void arm(struct timer *timer, uint64_t delay_ms, uint64_t period_ms) {
    uv_update_time(loop_get());
    uv_timer_start(&timer->handle, on_timer, delay_ms ? delay_ms : 1, period_ms);
}

void timer_start(struct timer *timer, uint64_t delay_ms) {
    arm(timer, delay_ms, 0);
}

void timer_repeat(struct timer *timer, uint64_t period_ms) {
    arm(timer, period_ms, period_ms ? period_ms : 1);
}

void timer_stop(struct timer *timer) {
    uv_timer_stop(&timer->handle);
}

bool timer_active(const struct timer *timer) {
    return uv_is_active((const uv_handle_t *)&timer->handle);
}

static void on_closed(uv_handle_t *handle) {
    free(CONTAINER_OF(handle, struct timer, handle));
}

void timer_destroy(struct timer *timer) {
    if (timer)
        uv_close((uv_handle_t *)&timer->handle, on_closed);
}

uint64_t backoff_ms(uint64_t initial_ms, uint64_t max_ms, uint64_t failures) {
    uint64_t delay = initial_ms;
    for (uint64_t i = 1; i < failures && delay && delay < max_ms; i++)
        delay *= 2;
    return delay < max_ms ? delay : max_ms;
}
