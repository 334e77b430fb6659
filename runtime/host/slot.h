/* The supervisor's record of one entry, and that entry's lifecycle. */
#pragma once

#include "runtime/entry/entry.h"
#include "runtime/loop/timer.h"

struct slot {
    struct entry entry;
    cJSON *spec;   /* one of the manifest's `entries` */
    bool created;  /* only then can modules find it */
    bool wanted;   /* by the plan */
    bool retiring; /* to be stopped and destroyed */
    bool stop_called;
    bool stop_done;

    struct timer *backoff;
    int64_t restart_at_ms;
    int64_t running_since_ms;
    uint64_t failures; /* in a row */
    uint64_t restarts;
};

/* For a name that the manifest's loader has accepted. */
const struct kind *slot_find_kind(const char *name);
/* Takes `spec`. */
struct slot *slot_new(cJSON *spec);
/* Calls the kind's `create`. A failure also stays with the entry. */
MUST_CHECK struct error *slot_create(struct slot *slot);
void slot_stop(struct slot *slot);
/* Calls the kind's `destroy`, and frees the slot. */
void slot_destroy(struct slot *slot);
void slot_status(struct slot *slot, struct json_writer *json);

/* Of the supervisor: called whenever an entry's state changes. */
void supervisor_notice(void);
/* Of the supervisor: whether an entry's failure ends a host whose plan has `must_run`. */
bool supervisor_takes_failure(const struct entry *entry);
