/* Attempts at capturing: runs the driver on the capture thread, and posts its reports to the loop.
 */
#pragma once

#include "pipeline/source/jobs.h"
#include "runtime/loop/loop.h"

/* On the loop, `reported` runs when the source's `report` has changed, and `ended` after each
 * attempt. */
void capture_init(struct source *source, void (*reported)(struct post *post),
                  void (*ended)(struct source_job *job, struct error *error));
void capture_start(struct source *source);
/* Ends the capture that is under way as if it had failed with a copy of `error`. */
void capture_halt(struct source *source, const struct error *error);
/* On the capture thread: opens and rewinds the journal. */
MUST_CHECK struct error *capture_rewind(struct source *source);
/* On that thread too: has the driver reset or drop the source, and forgets its position. */
MUST_CHECK struct error *capture_forget(struct source *source, bool drop);
void capture_free(struct source *source);
