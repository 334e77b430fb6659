/* A timer whose owner may be freed as soon as timer_destroy returns, even inside its callback. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct timer;

struct timer *timer_create_for(void (*fire)(void *data), void *data);
/* Fires once after `delay_ms`, in place of any earlier start. */
void timer_start(struct timer *timer, uint64_t delay_ms);
void timer_repeat(struct timer *timer, uint64_t period_ms);
void timer_stop(struct timer *timer);
bool timer_active(const struct timer *timer);
/* Accepts NULL. */
void timer_destroy(struct timer *timer);

/* The wait after `failures` failures in a row, from 1: `initial_ms`, doubling up to `max_ms`. */
uint64_t backoff_ms(uint64_t initial_ms, uint64_t max_ms, uint64_t failures);
