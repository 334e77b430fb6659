/* The kind `cdc.feed`: a source's changes as envelopes, for one site or many. envelope/ writes
 * them, api/ serves them, webhook/ sends them, and subscriber.h ties those to the engine. */
#pragma once

#include "consumers/feed/envelope/envelope.h"
#include "runtime/base/list.h"
#include "runtime/entry/entry.h"

extern const struct kind feed_kind;

/* Work that a feed waits for before it stops. Embed it. */
struct feed_task {
    /* Unless NULL, called when the feed stops, to end the task soon. */
    void (*finish_early)(struct feed_task *task);
    struct list link;
};

struct feed {
    struct entry *entry;
    struct source *source;
    const struct entry *server;
    const char *site; /* or ALL_SITES */
    bool with_rows;   /* snapshot mode is allowed */
    const cJSON *allow_private;
    struct envelopes envelopes;
    struct filter sink_filter;
    struct list keys;
    void (*wake_readers)(const char *subscription_id); /* those that wait for a page of it */
    struct list subscribers;
    cJSON *webhooks; /* the settings of each, by id */
    /* Why one of its tables cannot be served whole while the others are; or NULL. */
    struct error *problem;

    /* The rest is feed.c's and lifecycle.c's. */
    struct list tasks;
    /* Set when the feed begins to stop, and called whenever its last task ends. */
    void (*on_drained)(struct feed *feed);
    struct feed_task loading;
    bool loaded, stopping;
    uint64_t verified; /* identifies the tables that were last found fit to serve */
    struct timer *watch;
};

/* For `moontail check`. */
void feed_check(struct entry *entry, struct check *check);

/* NULL for an entry of another kind. */
struct feed *feed_of(const struct entry *entry);
/* Why the source's tables as they are now cannot be served, or NULL. */
MUST_CHECK struct error *feed_check_servable(struct feed *feed);
/* Whether it runs, and those tables can be served. If they cannot, the entry fails. */
bool feed_ready(struct feed *feed);
/* Whether it is not ready because it has failed, as opposed to starting or stopping. */
bool feed_faulted(struct feed *feed);

void feed_task_begin(struct feed *feed, struct feed_task *task);
/* The feed may be gone after this. */
void feed_task_end(struct feed *feed, struct feed_task *task);

/* A new random id, such as "sub_5f0c…", for the caller to free. */
char *feed_new_id(const char *prefix);

static inline const char *payload_mode_name(bool with_rows) {
    return with_rows ? "snapshot" : "reference";
}

/* Whether `settings`, which may be NULL, has this text under `name`. */
static inline bool setting_is(const cJSON *settings, const char *name, const char *value) {
    const char *text = json_get_text(settings, name);
    return text && strcmp(text, value) == 0;
}
