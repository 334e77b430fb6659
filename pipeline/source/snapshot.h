/* A snapshot as its reader sees it. The driver fills a short queue of chunks from a thread of the
 * snapshot's own, and waits while the queue is full. */
#pragma once

#include "pipeline/event/chunk.h"
#include "pipeline/source/source.h"
#include "runtime/loop/loop.h"

/* `wants` is as a reader's. `progress` is posted whenever there may be something new to take. */
MUST_CHECK struct error *snapshot_open(struct source *source,
                                       bool (*wants)(void *data, const struct relation *relation),
                                       void *data, struct post *progress,
                                       struct snapshot **snapshot);
/* Calls it off if it still runs. Accepts NULL. */
void snapshot_close(struct snapshot *snapshot);

/* Where the journal takes over, and when the snapshot was taken. */
struct snapshot_start {
    struct read_point point;
    int64_t time_us;
};

/* NULL until the driver has begun. */
const struct snapshot_start *snapshot_started(struct snapshot *snapshot);
/* The next chunk, which the caller releases, or NULL for now. */
struct chunk *snapshot_take(struct snapshot *snapshot);
/* Whether the driver has returned, and if so with what error. Chunks may still be queued. */
bool snapshot_ended(const struct snapshot *snapshot, const struct error **error);

/* Writes an object for each snapshot in a source's list. */
void snapshots_write_status(struct list *snapshots, struct json_writer *json);
