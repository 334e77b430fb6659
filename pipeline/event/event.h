/* An event, as drivers write it and readers get it. It borrows everything that it points to. */
#pragma once

#include "data/value/relation.h"
#include "data/value/value.h"

/* Stored in journals: never renumber. */
enum op {
    OP_INSERT = 0,
    OP_UPDATE = 1,
    OP_DELETE = 2,
    OP_TRUNCATE = 3,
    OP_SNAPSHOT = 4,
    /* A table went from `previous` to `relation`. One that is new has no `previous`; for one that
     * was dropped, see `dropped`. The two may be equal; table_change.h tells the rest. */
    OP_SCHEMA = 5,
    /* Changes may be missing here. `after` is the reason, as plain text; there is no relation. */
    OP_GAP = 6,
    /* Before and after a snapshot's rows; never stored. There is no relation. */
    OP_SNAPSHOT_BEGIN = 7,
    OP_SNAPSHOT_END = 8,
    /* The application wrote a message into the database's log; message.h tells the rest. */
    OP_MESSAGE = 9,
};

#define OP_BIT(op) (1u << (op))
#define OPS_CHANGES                                                                                \
    (OP_BIT(OP_INSERT) | OP_BIT(OP_UPDATE) | OP_BIT(OP_DELETE) | OP_BIT(OP_TRUNCATE))

struct transaction {
    /* Where it committed in the source: its commit LSN, or its number in the outbox. Positions rise
     * from one gap to the next. For snapshot rows, the snapshot's cutoff. */
    uint64_t position;
    uint64_t xid; /* 0 when there is none */
    int64_t time_us;
    struct slice context; /* the writer's claim about who acts, unchecked; often empty */
};

struct event {
    enum op op;
    struct relation *relation;
    struct slice before; /* a row; `data` is NULL when there is none */
    struct slice after;
    uint64_t lsn;  /* of the change itself; 0 when there is none */
    bool is_spent; /* its rows will not be read once they are in a chunk; see buffer_put_spent */

    /* Filled in for readers. */
    struct transaction transaction;
    uint64_t ordinal;  /* its number in its transaction or snapshot, from 0 */
    uint64_t sequence; /* its number in the journal; for a snapshot, where that takes over */
    bool in_snapshot;  /* a snapshot's row, or a truncate that clears the way for one */
    /* It is the last of its transaction that this stream or subscription gets. They set it. */
    bool ends_transaction;
    struct relation *previous;
    bool dropped;
    struct slice change; /* for table_change_of or message_of; `data` is NULL without one */
    struct chunk *chunk; /* retain it to keep a copy of the event valid */
};

/* "insert" for OP_INSERT. */
const char *op_name(enum op op);
