/* Work that a source gives its workers. It stops only once none is left. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/loop/worker.h"

struct source;

/* Embed it. `work` runs on a worker; `done` on the loop, and owns the error. */
struct source_job {
    struct error *(*work)(struct source_job *job);
    void (*done)(struct source_job *job, struct error *error);
    struct source *source;
    struct error *error;
    struct job job;
};

void source_submit(struct source *source, struct worker *worker, struct source_job *job);
/* Keeps the source from stopping, for work that is not one of its jobs. */
void source_hold(struct source *source);
void source_release(struct source *source);
struct error *source_gone(const struct source *source);
