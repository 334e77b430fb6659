/* An entry of the manifest, and what its kind implements so that the supervisor can run it.
 *
 *   create ─▶ start ─▶ entry_running ─▶ stop ─▶ entry_stopped ─▶ destroy
 *               ▲           │
 *               └─ backoff ─ entry_failed
 *
 * The supervisor owns entries. One that refers to another in its settings is created after it and
 * destroyed before it, and is replaced with it on a reload, so it may keep that pointer. Anything
 * else looks an entry up by id each time, or holds a counted reference to the instance. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/entry/config.h"
#include "runtime/json/writer.h"

struct check;
struct entry;
struct interrupt;
struct permissions;

enum entry_state { ENTRY_UNKNOWN, ENTRY_STARTING, ENTRY_RUNNING, ENTRY_FAULTED, ENTRY_STOPPED };

/* A tier starts once each entry of the tier before it runs or has failed, and stops before it.
 * `exec` starts the first two. */
enum tier { TIER_RESOURCE, TIER_SOURCE, TIER_SERVICE, TIER_CONSUMER };

struct kind {
    const char *name;   /* as in the manifest */
    const char *schema; /* the embedded Lua file that describes its fields */
    enum tier tier;
    const void *data; /* the kind's own */
    /* Nothing keeps a pointer to such an entry, so a reload replaces it alone. */
    bool looked_up;

    /* Each function may be NULL. */

    /* Sets `instance`, and does no I/O. */
    struct error *(*create)(struct entry *entry);
    /* Leads to entry_running or entry_failed, now or later. Called again after each failure. */
    void (*start)(struct entry *entry);
    /* Called once, in any state, also without a start. Drains, then calls entry_stopped. */
    void (*stop)(struct entry *entry);
    void (*destroy)(struct entry *entry);
    /* Adds fields to the entry's object in `status`, after id, kind, state and error. */
    void (*status)(struct entry *entry, struct json_writer *json);
    /* For `moontail check`, on an entry that is created but not started. It may block,
     * and changes nothing. */
    void (*check)(struct entry *entry, struct check *check);
    /* For a source, also on a standby, which has no such entry: whether this host can connect to
     * its database. It runs on a worker, and blocks for a few seconds at most. */
    bool (*reaches)(const struct kind *kind, const cJSON *config, const struct interrupt *stop);
    /* For `exec --as`: adds what the entry's script may do. Without it, that is its `security`. */
    struct error *(*grant)(struct entry *entry, struct permissions *permissions);
};

struct entry {
    const char *id; /* namespace:name */
    const char *name;
    const struct kind *kind;
    const cJSON *config;
    const cJSON *files;  /* the text of its scripts and of the files that they require, by path */
    uint64_t generation; /* rises with each replacement, and from one host to the next */
    enum entry_state state;
    struct error *error; /* the last failure, until the entry runs again */
    void *instance;
};

void entry_running(struct entry *entry);
/* The entry's work has ended with `error`, which this takes and logs. It is started again after its
 * lifecycle's backoff. */
void entry_failed(struct entry *entry, struct error *error);
/* The same, but only entry_restart or a reload starts it again. */
void entry_halted(struct entry *entry, struct error *error);
/* Starts an entry that has failed, or was never started, now. */
void entry_restart(struct entry *entry);
/* Also for an entry whose work is done. It may be called from inside `stop`. */
void entry_stopped(struct entry *entry);

/* "file:line" of a setting that the kind's schema has marked with `context.locate`, such as
 * "capabilities[2]"; for any other, that of the entry. */
const char *entry_location(const struct entry *entry, const char *setting);

/* "running" for ENTRY_RUNNING. */
const char *entry_state_name(enum entry_state state);
