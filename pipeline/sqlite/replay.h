/* Turns the rows of an outbox into a journal's transactions. */
#pragma once

#include "pipeline/source/driver.h"
#include "pipeline/sqlite/outbox.h"
#include "pipeline/sqlite/redefine.h"
#include "runtime/base/map.h"

struct outbox_row {
    int64_t seq;
    enum outbox_kind kind;
    int64_t time_us;
    struct value name;
    struct slice values;
};

/* What this round's rows have said of one table. A round is one pass of the relay over all that is
 * committed in the outbox. */
struct replayed_table {
    char *name;
    struct buffer old; /* the row before the next update; empty if there is none */
    struct value old_rowid;
    bool is_reported; /* the next update is a repeat */
    char *missed;     /* why a change may have been missed, or NULL */
    bool owes_event;  /* it has had more rows since the schema event that reported that */
};

/* Zero it, then set `capture`, `redefiner` and `before_commit`. */
struct replay {
    struct capture *capture;
    struct redefiner redefiner;
    bool redefined; /* for the owner to clear */

    /* The journal may flush with any commit, and the note must then fit the new position. */
    void (*before_commit)(struct replay *replay);

    struct transaction transaction; /* its position is 0 between transactions */
    bool begun;
    struct map tables;            /* of struct replayed_table, by name */
    struct replayed_table *table; /* the one at hand, and its definition */
    struct relation *relation;
    struct buffer records; /* the start of one that the last piece cut */
};

MUST_CHECK struct error *replay_row(struct replay *replay, const struct outbox_row *row);
/* Ends a round. Call it after the last row of a committed state of the database; `end` is above
 * that row's number. */
MUST_CHECK struct error *replay_end_round(struct replay *replay, int64_t end);
/* Makes the journal's tables those that the source shows. */
MUST_CHECK struct error *replay_report_tables(const struct replay *replay);

/* Whether a row only leads up to the next update, and so ends no transaction. */
static inline bool replay_is_prelude(const struct outbox_row *row) {
    return row->kind == OUTBOX_OLD || row->kind == OUTBOX_REPORTED;
}

static inline bool replay_between_transactions(const struct replay *replay) {
    return replay->transaction.position == 0;
}

void replay_free(struct replay *replay);
