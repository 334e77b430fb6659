/* How a command runs a host in its own process. Every entry is created; the plan says which of them
 * start. A process runs one host, once. */
#pragma once

#include "runtime/entry/entry.h"

#define TIERS_THROUGH(tier) ((2U << (tier)) - 1)

struct host_plan {
    const char *manifest; /* its path */
    /* In place of that, a manifest as JSON or YAML. Its paths are relative to the working
     * directory, `${` means nothing in it, and its state is temporary. */
    const char *manifest_text;
    /* A new state directory, removed at the end. Such a host runs beside any other. */
    bool temporary_state;

    unsigned tiers; /* those that start: TIERS_THROUGH(TIER_SOURCE), or 0 for none */
    /* Unless NULL, only this entry starts, whatever its auto_start, and those that it refers to. */
    const char *only;
    /* Waits until all that start are running, and ends the host with the error of one that fails
     * first. Otherwise it is enough that each has been tried. */
    bool must_run;
    /* With a `state_url` that another host leads, it waits for its turn. Otherwise it fails.
     * Only such a host starts over at a deadline (deadline.h). */
    bool stands_by;
    bool check_scripts; /* refuses a manifest with a script that does not compile */

    /* These may be NULL. The second is called before entries stop, also if the first never was. */
    void (*ready)(void *data);
    void (*stopping)(void *data);
    void *data;
};

/* Runs until host_stop, SIGINT or SIGTERM, and returns when everything has stopped. */
MUST_CHECK struct error *host_run(const struct host_plan *plan);
/* For `check`: what would keep a host from using the manifest's `state_url`, if it has one. */
MUST_CHECK struct error *host_inspect_store(bool *exists, bool *has_leader);
/* Takes `error`, which host_run returns; the first one counts. Stopping begins on a later turn. */
void host_stop(struct error *error);
