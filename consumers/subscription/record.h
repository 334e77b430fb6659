/* What the state store keeps of a subscription, but for its logs (history.h). The functions that
 * take a store are for the store's thread. */
#pragma once

#include "consumers/subscription/state.h"
#include "pipeline/source/retention.h"
#include "runtime/store/store.h"

/* How far a subscription has come: the `sequence` and `part` of a cursor, and the `cutoff` of a
 * read point. The store's column for the cutoff is named `floor`. */
struct checkpoint {
    uint64_t sequence;
    uint64_t part;
    uint64_t cutoff;
};

static inline struct checkpoint checkpoint_at(struct read_point point) {
    return (struct checkpoint){point.sequence, 0, point.cutoff};
}

/* Where to read on: before an event that is partly done. */
static inline struct read_point checkpoint_read_point(struct checkpoint checkpoint) {
    return (struct read_point){checkpoint.sequence - (checkpoint.part != 0), checkpoint.cutoff};
}

static inline bool checkpoint_before(struct checkpoint a, struct checkpoint b) {
    /* Part 0 is the whole event, and wraps to the largest. */
    return a.sequence != b.sequence ? a.sequence < b.sequence : a.part - 1 < b.part - 1;
}

static inline bool checkpoint_equal(struct checkpoint a, struct checkpoint b) {
    return a.sequence == b.sequence && a.part == b.part && a.cutoff == b.cutoff;
}

/* A backfill of all tables, before it is known which those are. Stored: never renumber. */
enum snapshot_need {
    SNAPSHOT_NONE = 0,
    SNAPSHOT_FIRST = 1,     /* the subscription starts with it */
    SNAPSHOT_REQUESTED = 2, /* by an operator */
    SNAPSHOT_REPAIR = 3,    /* it stands in for lost events */
    SNAPSHOT_REQUESTED_REPAIR = 4,
};

/* What a backfill of all tables becomes, or none, when events are lost. */
static inline enum snapshot_need snapshot_as_repair(enum snapshot_need need) {
    if (need == SNAPSHOT_NONE)
        return SNAPSHOT_REPAIR;
    return need == SNAPSHOT_REQUESTED ? SNAPSHOT_REQUESTED_REPAIR : need;
}

#define RECORD_DAMAGED "its record in the state store fails its checksum"
#define RECORD_MISSING "its record has gone from the state store"

/* It owns its strings. */
struct record {
    char *id;
    char *owner;
    char *kind;
    char *source;
    char *settings;
    char *error;
    char *snapshot_tables; /* narrows `snapshot`; only a store of 0.1.0 has it */
    char *skipped_rows;    /* digests, while there is a backfill */
    char *skipped_events;  /* sequences, newest first, until the checkpoint has passed them */
    enum snapshot_need snapshot;
    bool lists_tables; /* its plan has every table that the consumer has been given */
    bool is_damaged;   /* it failed its checksum; not stored */
    bool is_missing;   /* only the roster knows of it; not stored */
    enum subscription_state state;
    bool has_checkpoint; /* whether the next four mean anything */
    uint32_t journal;
    uint64_t epoch; /* of `checkpoint`, as it was stored: a restored journal has another there */
    struct checkpoint checkpoint;
    /* The last ack, or the last change that was delivered. Filtered events move only `checkpoint`.
     */
    struct checkpoint acked;
    uint64_t schema_sequence; /* the last schema event that its plan reflects */
    uint64_t failures;
    uint64_t rounds;
    uint64_t attempts; /* ever made: it numbers the delivery log */
    int64_t created_us;
    int64_t updated_us;
    int64_t delivered_us;
};

struct record record_copy(const struct record *record);
void record_free(struct record *record);

/* Puts a string first in the text of a JSON list, which may be NULL. */
void record_list_add(char **list, const char *name);

/* A growing list. A zeroed one is empty. */
struct records {
    struct record *items;
    size_t count;
};

void records_free(struct records *records);

/* Adds the records with this id and this owner, oldest first; NULL matches any. With no owner
 * given, a stale record stands in for each that the roster lists and the store lacks. */
MUST_CHECK struct error *records_load(struct store *store, const char *id, const char *owner,
                                      struct records *records);
MUST_CHECK struct error *record_store(struct store *store, const struct record *record);
/* With its deliveries and its plan. */
MUST_CHECK struct error *record_remove(struct store *store, const char *id);

/* A checkpoints_fn. */
struct error *records_checkpoints(struct store *store, const char *source_id, checkpoint_fn *each,
                                  void *data);
