/* How far snapshots, backfills and catching up have come, in words, from a host's status. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/entry/config.h"

/* Whether a source is so far behind its database that a second sample is worth the wait. */
bool progress_is_behind(const cJSON *status);

/* A snapshot's or a backfill's rows, rate and time left. */
void progress_put_rows(struct buffer *line, const cJSON *snapshot);

/* Calls `say` with each line about each source and subscription. `earlier` is a previous status,
 * for the rate of catching up, or NULL. */
typedef void progress_say_fn(void *data, const char *id, const char *line);
void progress_describe(const cJSON *status, const cJSON *earlier, progress_say_fn *say, void *data);

/* On the loop of a host: describes its progress every few seconds, until stopped. */
struct progress_watch *progress_watch(progress_say_fn *say, void *data);
/* Accepts NULL. */
void progress_stop(struct progress_watch *watch);
