/* A worker is a thread that does blocking jobs one at a time, in order, so that the loop never
 * waits. Whatever only its jobs touch, such as a database connection, needs no lock. */
#pragma once

#include "runtime/loop/loop.h"

struct worker;

/* Embed it, set the two functions, and keep it alive until `done`. */
struct job {
    void (*work)(struct job *job); /* on the worker's thread */
    void (*done)(struct job *job); /* then on the loop; may free the job, or submit it again */
    struct post post;
    struct list link;
};

/* The thread starts with the first job. `name` is a literal of at most 15 characters. */
struct worker *worker_create(const char *name);
void worker_submit(struct worker *worker, struct job *job);
/* Returns at once. The jobs already submitted still run, and their `done` is called.
 * Accepts NULL. */
void worker_destroy(struct worker *worker);

/* For a thread that is no worker: names it, and leaves the host's signals to the loop's thread. */
void worker_prepare_thread(const char *name);
