/* The tables that a stream has described. */
#pragma once

#include "pipeline/postgres/pgoutput.h"
#include "pipeline/postgres/session.h"
#include "runtime/base/map.h"

struct pg_shape {
    Oid oid;
    Oid root; /* for a partition whose rows come under that table */
    /* The description: names in UTF-8 and `identity`, and each column's type OID and modifier. */
    struct pg_table sent;
    char identity;
    bool captured;
    bool named; /* `tables` names it, so a repeated commit captures it too */
    /* The same with all that the journal needs; its relation is NULL until pg_shape_define. */
    struct pg_table table;
    bool has_enums;
    uint64_t truncated_at; /* the position of the last transaction that truncated it */
    uint64_t settlements;  /* the session's, when it was last brought up to date */
};

/* A zeroed one is empty. */
struct pg_shapes {
    struct map by_oid;          /* of struct pg_shape */
    struct pg_shape *described; /* by the latest message, if no change has come since */
    struct buffer types;        /* the type messages that have not been looked at */
};

/* The relation of a RELATION message, with names only. A masked table that was renamed keeps the
 * name that its mask knows. */
struct relation *pg_shape_names(struct pg_session *session, const struct pgoutput_message *message);

/* Takes in a RELATION or TYPE message. */
void pg_shapes_learn(struct pg_shapes *shapes, struct pg_session *session,
                     const struct pgoutput_message *message);
/* The table of a row's change or, with `of_row` false, of a truncate; NULL if none was described.
 * At the first row of a partition, it sets `*partition`. */
struct pg_shape *pg_shapes_find(struct pg_shapes *shapes, Oid oid, bool of_row, Oid *partition);
/* Brings a shape up to date with the catalog that the journal has recorded since it was described.
 */
void pg_shape_follow(struct pg_shape *shape, const struct pg_session *session);
/* Tells the catalog's connection of the types that were described, which may be gone by now. */
MUST_CHECK struct error *pg_shapes_recall_types(struct pg_shapes *shapes,
                                                struct pg_session *session);
void pg_shapes_free(struct pg_shapes *shapes);
