/* What the state store keeps of a subscription, but for its logs (history.h). The functions that
 * take a store are for the store's thread. */
#pragma once

#include "modules/subscription/subscription.h"
#include "runtime/store/store.h"

/* A cursor's sequence and part, with the floor of a place. */
struct position {
    uint64_t sequence;
    uint64_t part;
    uint64_t floor;
};

static inline struct position position_of(struct place place) {
    return (struct position){place.sequence, 0, place.floor};
}

/* Where to read on: before an event that is partly done. */
static inline struct place position_place(struct position position) {
    return (struct place){position.sequence - (position.part != 0), position.floor};
}

static inline bool position_before(struct position a, struct position b) {
    /* Part 0 is the whole event, and wraps to the largest. */
    return a.sequence != b.sequence ? a.sequence < b.sequence : a.part - 1 < b.part - 1;
}

static inline bool position_equal(struct position a, struct position b) {
    return a.sequence == b.sequence && a.part == b.part && a.floor == b.floor;
}

/* Stored: never renumber. */
enum snapshot_need {
    SNAPSHOT_NONE = 0,
    SNAPSHOT_ROWS = 1,
    SNAPSHOT_BACKFILL = 2, /* truncates come first */
};

/* It owns its strings. */
struct record {
    char *id;
    char *owner;
    char *kind;
    char *source;
    char *settings;
    char *error;
    char *snapshot_tables;
    char *skipped_rows;          /* of the snapshot that is due, which may begin again */
    enum snapshot_need snapshot; /* stays until the consumer has handled the snapshot's end */
    enum subscription_state state;
    bool placed; /* whether the next three mean anything */
    uint32_t journal;
    struct position position;
    struct position acked; /* of a consumer that pulls; filtered events move only `position` */
    uint64_t failures;
    uint64_t rounds;
    uint64_t attempts; /* ever made: it numbers the delivery log */
    int64_t created_us;
    int64_t updated_us;
    int64_t delivered_us;
};

struct record record_copy(const struct record *record);
void record_free(struct record *record);

/* Adds a string to `snapshot_tables` or `skipped_rows`: the text of a JSON list, or NULL. False if
 * it is there already. */
bool record_list_add(char **list, const char *name);

/* A growing list. A zeroed one is empty. */
struct records {
    struct record *items;
    size_t count;
};

void records_free(struct records *records);

/* Adds the records with this id and this owner, oldest first; NULL matches any. */
MUST_CHECK struct error *records_load(struct store *store, const char *id, const char *owner,
                                      struct records *records);
MUST_CHECK struct error *record_store(struct store *store, const struct record *record);
/* With its deliveries. */
MUST_CHECK struct error *record_remove(struct store *store, const char *id);

/* A source_guard_fn. */
struct error *records_guard(struct store *store, const char *source_id, uint64_t *consumed);
