/* The one libuv loop. It runs all Lua and owns all host state; other threads reach it only by
 * posting. Unless a header says otherwise, its functions are for the loop's thread. */
#pragma once

#include <stdbool.h>
#include <uv.h>

#include "runtime/base/list.h"

void loop_init(void);
uv_loop_t *loop_get(void);
/* Runs until no timer, handle or worker is left. False if a handle leaked, which it logs. */
bool loop_run(void);

/* A call that the loop makes on a later turn. Embed it, set `run`, and find the owner with
 * CONTAINER_OF. */
struct post {
    void (*run)(struct post *post);
    struct list link;
};

/* Any thread. Posts run in order; one that is already waiting runs once. */
void loop_post(struct post *post);
/* Withdraws a post if it waits. Needed before freeing one that may. */
void loop_unpost(struct post *post);
/* Whether any post waits, for work that can let others go first. */
bool loop_has_posts(void);

/* Keeps the loop running between a hold and its release, for work on another thread. */
void loop_hold(void);
void loop_release(void);
