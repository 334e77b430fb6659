/* What a subscription knows of each of its tables: the backfill that is due, the one that runs and
 * how far it has come, and any loss that it cannot repair. It is stored with the checkpoint, in the
 * same commit. This file only holds that state; repair.c decides and backfill.c acts. */
#pragma once

#include "data/value/relation.h"
#include "runtime/base/list.h"
#include "runtime/base/map.h"
#include "runtime/store/store.h"

/* Stored: never renumber. */
enum scope_flag {
    SCOPE_SET = 1,        /* there is such a backfill */
    SCOPE_REMOVES = 2,    /* the copy may have rows that the source has not */
    SCOPE_TRUNCATES = 4,  /* a consumer that cannot sweep may be sent a truncate for that */
    SCOPE_FIRST = 8,      /* the consumer has not had the table before */
    SCOPE_REQUESTED = 16, /* an operator asked for the whole table */
    SCOPE_SETTLES = 32,   /* its end clears the table's `need` */
    SCOPE_NEEDED = 64,    /* the copy is wrong until it ends */
    SCOPE_OPENS = 128,    /* it begins before the subscription's first change is delivered */
    SCOPE_SWEPT = 256,    /* in `run`: the policy had `sweeps` when it began */
    /* It makes the copy of the whole table right, whatever that held. */
    SCOPE_REPLACES = SCOPE_REMOVES | SCOPE_TRUNCATES | SCOPE_SETTLES,
};

/* What one backfill of a table is to do. It owns its strings. */
struct scope {
    unsigned flags;
    char *where;  /* NULL for the whole table */
    char *bounds; /* with `where` and SCOPE_REMOVES: as in struct coverage */
};

/* Tables that begin and end together. */
struct backfill {
    struct list link;
    uint64_t id;
    struct list tables;
    size_t unfinished;
};

/* Stored: never renumber. */
enum table_stage { STAGE_NONE = 0, STAGE_COPYING = 1, STAGE_COPIED = 2, STAGE_CANCELED = 3 };

struct planned_table {
    char *name; /* schema.table */
    uint64_t table_id;
    uint64_t named_at; /* it had this name at this sequence, so earlier renames do not apply */
    bool is_unread;    /* its changes no longer reach the consumer, which may still have its rows */
    char *need;        /* why it needs a backfill that an operator must request, or NULL */
    struct scope due;

    enum table_stage stage;
    struct scope run; /* this and the next four mean something only with a stage */
    struct backfill *backfill;
    struct relation *relation;
    struct buffer bookmark;
    uint64_t rows;

    /* Not stored. */
    uint64_t estimated_rows;
    bool is_beginning;        /* the consumer is being told of `due`, as it is now */
    int64_t missing_since_ms; /* it is due, and the source has not had it since then */
    char *error;              /* of its scan */
    uint64_t failures;
    int64_t retry_ms;
    struct list link;
    struct list due_link;
    struct list backfill_link;
    struct list waiting_link;
    struct list changed_link;
};

/* A zeroed plan is empty. */
struct plan {
    struct map by_name; /* pointers to the members of `tables` */
    struct list tables;
    struct list due;
    struct list running;  /* backfills with a table to copy */
    struct list finished; /* backfills with none */
    struct list waiting;  /* tables that are to be copied, and have no scan */
    size_t needs;         /* how many tables have a `need` */
    size_t errors;        /* how many have an `error` */
    char *shapes;         /* NULL, or what shaping.c keeps of the entry's `tables` */
    struct list changed;
    struct buffer unsaved; /* changes that precede those of `changed` */
    /* Some changes of the plan must be stored before the consumer sees their effect, such as a
     * truncate, or a crash would leave a copy that is wrong with no backfill due. Each such change
     * adds one to `commitments`, and delivery of that effect waits until `stored_commitments`
     * equals it. */
    uint64_t commitments;
    uint64_t stored_commitments;
};

#define TABLE_OF(member, field) CONTAINER_OF(member, struct planned_table, field)

struct planned_table *plan_find(const struct plan *plan, const char *name);
/* Finds it, or adds it. */
struct planned_table *plan_get(struct plan *plan, const struct relation *relation);
/* Takes the place of any table that has the new name. */
void plan_rename(struct plan *plan, struct planned_table *table, const char *name);
void plan_remove(struct plan *plan, struct planned_table *table);
/* Whoever changes a stored field directly calls this. */
void plan_touch(struct plan *plan, struct planned_table *table);
/* Copies `reason`; NULL clears it. */
void plan_set_need(struct plan *plan, struct planned_table *table, const char *reason);
/* Copies `message` and counts a failure; NULL forgets the failures. */
void plan_set_error(struct plan *plan, struct planned_table *table, const char *message);

/* Merges `scope`, which it takes, into the backfill that is due. */
void plan_add_due(struct plan *plan, struct planned_table *table, struct scope scope);
/* Records that the copy is wrong until the backfill that is due has ended. */
void plan_rely_on_due(struct plan *plan, struct planned_table *table);
void plan_drop_due(struct plan *plan, struct planned_table *table);
/* The backfill with this id, which lasts while it has a table. */
struct backfill *plan_backfill(struct plan *plan, uint64_t id);
/* Turns the table's due backfill into its running one. */
void plan_start_run(struct plan *plan, struct planned_table *table, struct backfill *backfill,
                    struct relation *relation);
/* From STAGE_COPYING to one of the later two, or from STAGE_COPIED to STAGE_CANCELED. */
void plan_set_stage(struct plan *plan, struct planned_table *table, enum table_stage stage);
/* Forgets the run, and hands over its scope. */
struct scope plan_end_run(struct plan *plan, struct planned_table *table);
void scope_free(struct scope *scope);

/* Whether any backfill is due or has yet to end. */
static inline bool plan_has_backfills(const struct plan *plan) {
    return !list_empty(&plan->due) || !list_empty(&plan->running) || !list_empty(&plan->finished);
}

void plan_free(struct plan *plan);

/* plan_store.c */

/* Hands over all that has changed since the last call, for plan_store. */
struct buffer plan_take_changes(struct plan *plan);
/* Takes back changes that could not be stored. */
void plan_return_changes(struct plan *plan, struct buffer *changes);
/* Copies `shapes`, which may be NULL. */
void plan_set_shapes(struct plan *plan, const char *shapes);
/* Notes that no table has this name any more. */
void plan_note_removal(struct plan *plan, const char *name);

/* These are for the store's thread. */
MUST_CHECK struct error *plan_store(struct store *store, const char *id, struct slice changes);
/* Reads the stored tables in the form of changes. Sets `*damaged` if a checksum fails. */
MUST_CHECK struct error *plan_load(struct store *store, const char *id, struct buffer *stored,
                                   bool *damaged);
/* Fills an empty plan with what plan_load read. */
void plan_restore(struct plan *plan, struct slice stored);
