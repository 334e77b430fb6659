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
    /* The next update is already in the outbox, and is to be skipped. */
    bool is_reported;
    char *missed; /* why a change may have been missed, or NULL */
    /* More rows followed the schema event that reported the miss, so the round must end with
     * another. */
    bool needs_final_event;
};

/* Zero it, then set `capture` and `redefiner`. */
struct replay {
    struct capture *capture;
    struct redefiner redefiner;
    /* A table was defined or dropped. The owner clears this. */
    bool redefined;

    struct transaction transaction; /* its position is 0 between transactions */
    bool begun;
    struct map tables;            /* of struct replayed_table, by name */
    struct replayed_table *table; /* the one at hand, and its definition */
    struct relation *relation;
    /* The first part of a record that continues in the next outbox row. */
    struct buffer records;
};

MUST_CHECK struct error *replay_row(struct replay *replay, const struct outbox_row *row);
/* Ends a round. Call it after the last row of a committed state of the database; `end` is above
 * that row's number. */
MUST_CHECK struct error *replay_end_round(struct replay *replay, int64_t end);
/* Reports the journal's current tables to the source, as the ones that it captures. */
MUST_CHECK struct error *replay_report_tables(const struct replay *replay);

/* Whether a row only leads up to the next update, and so ends no transaction. */
static inline bool replay_is_update_prefix(const struct outbox_row *row) {
    return row->kind == OUTBOX_OLD || row->kind == OUTBOX_REPORTED;
}

static inline bool replay_between_transactions(const struct replay *replay) {
    return replay->transaction.position == 0;
}

void replay_free(struct replay *replay);
