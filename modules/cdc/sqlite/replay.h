/* Turns the rows of an outbox into a journal's transactions. */
#pragma once

#include "modules/cdc/source/driver.h"
#include "modules/cdc/sqlite/outbox.h"

struct outbox_row {
    int64_t seq;
    enum outbox_kind kind;
    int64_t time_us;
    struct slice name;
    struct slice values;
};

/* Zero it, then set the first two. */
struct replay {
    struct capture *capture;
    bool first_sight; /* the journal is new, so the first catalog is no schema change */
    bool saw_catalog; /* for the owner to clear */

    struct transaction transaction; /* its position is 0 between transactions */
    bool begun;
    struct relation *relation;
    struct buffer records; /* the start of one that the last piece cut */
    struct buffer old;
    struct buffer name;
};

MUST_CHECK struct error *replay_row(struct replay *replay, const struct outbox_row *row);

static inline bool replay_between_transactions(const struct replay *replay) {
    return replay->transaction.position == 0;
}

void replay_free(struct replay *replay);
