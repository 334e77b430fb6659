/* The inside of the engine, shared by its files and nothing else.
 *
 *   journal ─▶ reading.c ─┐
 *                         ├─▶ queue ─▶ delivery.c ─▶ consumer
 *   scans ──▶ backfill.c ─┘                │
 *                 ▲                    dispatcher: which batch goes, and what follows a failure
 *                 │                        │
 *   repair.c ─▶ plan                    record ─▶ saving.c ─▶ state store, with the plan
 *
 * dead_letters.c takes items out of the queue and puts them back; subscription.c opens, steps and
 * closes; operate.c and requests.c change it when people ask; lag.c counts what waits. Callbacks
 * only note what happened and schedule a step, which decides what comes next. */
#pragma once

#include "consumers/subscription/collisions.h"
#include "consumers/subscription/dispatcher.h"
#include "consumers/subscription/history.h"
#include "consumers/subscription/letters.h"
#include "consumers/subscription/plan.h"
#include "consumers/subscription/queue.h"
#include "consumers/subscription/record.h"
#include "consumers/subscription/subscription.h"
#include "pipeline/source/reader.h"
#include "runtime/loop/loop.h"
#include "runtime/loop/timer.h"

/* The changes that were waiting when a backfill became due. They are delivered before it begins. */
struct backlog {
    bool is_measured;
    uint64_t end;
    uint64_t tables_hash; /* of the source's tables at that time */
};

struct reading {
    struct input *input;
    struct reader *journal;
    struct shaping *shaping;  /* NULL unless the entry has, or had, `tables` or `transform` */
    bool delivers;            /* otherwise it reads only schema events, for a consumer that pulls */
    const struct event *next; /* taken from the journal, and not queued yet */
    /* Every event up to this one is queued, handled or filtered out. */
    uint64_t sequence;
    uint64_t started_after;
    struct collisions collisions;
    struct backlog backlog;
    bool between_transactions; /* `sequence` is known to end one */
    uint64_t stalls;           /* failures to read, in a row */
    bool restart;          /* once nothing is out: drop the queue, and read from the checkpoint */
    uint64_t known_serial; /* the relation that an input gave last, and whether it is wanted */
    bool known_wanted;
    uint64_t gathered; /* changes after the queued one that went to the consumer's `gather` */
    bool gathering;    /* the batch waits while `gather` takes more */
};

/* The item that has failed alone, as status shows it and as a skip records it. */
struct blocker {
    char *id;
    char *description;
    char *json;
    char *skip_key; /* NULL from an input */
    bool is_row;
    bool is_redriven;
};

/* The batch of one of the dispatcher's lanes, and the memory that it points into. */
struct lane_batch {
    struct subscription *subscription;
    struct batch batch;
    struct batch_items items;
    struct buffer *fetched; /* NULL, or a row for each item */
    struct blocker blocker; /* valid while the lane is blocked */
    uint64_t number;        /* batches are numbered as they are sent */
    uint64_t last_success;  /* the value of `aside.last_success` when this one was sent */
};

/* The items that are set aside, and the counts that dead_letters.c keeps of them. */
struct aside {
    struct letters letters;
    size_t failed; /* letters that have failed; the others wait behind them */
    size_t dead;
    bool may_be_outage; /* some letter's failure may have been an outage */
    const char *error;  /* of the first letter that is still being tried */
    int64_t review_ms;  /* when some may go back in the queue, or 0 */
    uint64_t batches;   /* sent since it was opened */
    uint64_t last_success;
};

struct saving {
    bool dirty;
    bool running;
    bool urgent;
    bool failing;
    struct history history;
    struct list waiters;
    struct list link; /* among those that the next round of saves takes */
};

/* The count of items between two checkpoints. It is kept, so that the next count has to read only
 * the events after `to`. */
struct lag {
    bool valid;
    struct checkpoint from;
    struct checkpoint to;
    uint64_t items;
    int64_t oldest_us;
    uint64_t goal;
    struct reader *reader;
    struct list waiting;
    struct list served;
};

/* When the backfills that are due may begin. */
struct repair {
    bool is_reviewed; /* the plan has been compared with the tables that the consumer reads */
    int64_t not_before_ms;
    int64_t latest_ms; /* `not_before_ms` is not put off past this */
};

struct subscription {
    struct list link;
    struct subscription_options options; /* its strings are the record's, or its own */
    struct consumer_policy policy;
    bool is_policy_outdated; /* it is asked for again once nothing is out */
    struct source *source;   /* NULL for an input */
    int64_t retention_us;
    struct record record;
    struct plan plan;
    struct repair repair;
    struct backfilling *backfilling; /* NULL unless it has backfills and is reading */
    struct inspector *inspector;     /* NULL unless its copy is being verified */
    struct reading reading;
    struct queue queue;
    struct dispatcher dispatcher;
    struct lane_batch *lane_batches;
    struct aside aside;
    uint64_t delivered;
    struct saving saving;
    struct lag lag;

    struct post step;
    struct timer *backoff; /* runs until the next lane is due */
    struct timer *stall;   /* runs until reading is tried again */
    struct timer *lag_timer;
    subscription_done_fn *opened;
    bool stored;  /* the record is whole, and may be saved */
    bool ready;   /* `opened` has been called without an error */
    size_t holds; /* callbacks to come, which closing waits for */
    struct list answers;

    subscription_done_fn *closed;
    void *closed_data;
    struct error *close_error;
    bool deleting;
};

/* A caller that waits for its answer. */
struct waiter {
    struct list link;
    subscription_done_fn *done;
    void *data;
    struct error *error;
};

/* subscription.c */

void engine_schedule(void *subscription);
/* The subscription that backfills its tables, for messages. Behind an input, that is the output. */
const char *engine_backfill_id(const struct subscription *subscription);
/* Takes one off `holds`, and schedules a step. */
void engine_release(struct subscription *subscription);
/* Calls `done` on a later turn. Takes `error`. */
void engine_answer(struct subscription *subscription, struct error *error,
                   subscription_done_fn *done, void *data);
enum subscription_state engine_state(const struct subscription *subscription);
/* Whether a backfill is due or has yet to end. */
bool engine_backfills(const struct subscription *subscription);
/* Whether batches go to the consumer, as opposed to its reading for itself. */
bool engine_delivers(const struct subscription *subscription);
/* Copies `message`, which may be NULL. */
void engine_set_error(struct subscription *subscription, const char *message);
/* Makes the subscription dead or stale. Takes `cause`. */
void engine_halt(struct subscription *subscription, enum subscription_state state,
                 struct error *cause);
/* Reports that the subscription can no longer read the events up to `sequence`. If a backfill of
 * all its tables is due, or its consumer can repair itself with one, it goes on after those events.
 * Otherwise it becomes stale. Takes `cause`. */
void engine_lost(struct subscription *subscription, struct error *cause, uint64_t sequence);
/* Moves the checkpoint to any point of the source's journal, as a replay or a first start does. */
void engine_seek(struct subscription *subscription, struct checkpoint checkpoint);
void engine_audit(struct subscription *subscription, struct audit audit);

/* opening.c */

/* Loads or makes the record, and leads to `opened`. */
void opening_start(struct subscription *subscription, const char *actor);

/* reading.c */

/* An OP_BIT for each op that reaches the consumer. */
unsigned reading_ops(const struct subscription *subscription);
/* For a reader's or an input's `wants`. */
bool reading_wants(void *subscription, const struct relation *relation);
/* Opens a reader of the journal with the subscription's tables, which wakes its step. */
MUST_CHECK struct error *reading_open(struct subscription *subscription, struct checkpoint from,
                                      unsigned ops, struct reader **reader);
/* Adds to the queue what there is now, and has room. */
void reading_fill(struct subscription *subscription);
/* Whether all that the journal holds is queued, handled or filtered out. */
bool reading_caught_up(const struct subscription *subscription);
/* Whether a backfill may begin here. That is so once the changes that were waiting at the first
 * call have been read, if the source's tables have not changed since. Waiting to catch up instead
 * would not do, because under steady writes that may never happen. */
bool reading_passed_backlog(struct subscription *subscription);
/* Removes the items that the dispatcher counts as handled, and moves the checkpoint. */
void reading_advance(struct subscription *subscription);
/* Moves the checkpoint, unless it is further on. */
void reading_move_to(struct subscription *subscription, struct checkpoint checkpoint);
/* Closes the reader and the scans, and drops the queue. An input stays as it is. */
void reading_stop(struct subscription *subscription);

/* skipped.c */

/* What skipped_remember takes for this item. The caller frees it. */
char *skipped_key(const struct event *event, uint64_t part);
/* Leaves the item out if it is read again, as after a crash. */
void skipped_remember(struct record *record, const char *key, bool is_row);
bool skipped_includes(const struct record *record, const struct event *event, uint64_t part);
/* Forgets the skipped changes once the checkpoint has passed them. */
void skipped_forget_passed(struct record *record);

/* delivery.c */

void delivery_init(struct subscription *subscription);
void delivery_free(struct subscription *subscription);
/* How many items the queue should hold, and how many bytes of rows. */
size_t delivery_window(const struct subscription *subscription);
size_t delivery_window_bytes(const struct subscription *subscription);
/* Whether reading may add to the queue. */
bool delivery_has_room(const struct subscription *subscription);
/* Adds the queue's new items to the dispatcher. With `commits`, each gets ITEM_COMMITS. */
void delivery_admit(struct subscription *subscription, bool commits);
/* Reads, and sends the batches that may go. */
void delivery_step(struct subscription *subscription);
/* Ignores the outcomes of the batches that are out, and has reading start again from the
 * checkpoint. */
void delivery_supersede(struct subscription *subscription);
/* If the subscription is closing or reading must restart, asks the consumer to end the batches that
 * it has. */
void delivery_cancel_batches(struct subscription *subscription);
/* Drops the queue, when nothing is out. */
void delivery_rewind(struct subscription *subscription);
/* Forgets the failures so far, and any wait that they caused. */
void delivery_reset_failures(struct subscription *subscription);
/* Tries now, without waiting out a backoff. */
void delivery_retry_now(struct subscription *subscription);
/* The item that blocks it, or NULL. */
const struct blocker *delivery_blocker(const struct subscription *subscription);
/* Sets that item aside. */
void delivery_skip(struct subscription *subscription);
/* Implements `recall` of input_options: drops the queue, unless a batch is out. */
bool delivery_recall(void *data);

/* dead_letters.c */

/* Past this many letters that have failed, an item that fails blocks its lane. */
enum { DEAD_LETTERS_LIMIT = 1000 };

/* Whether the letter is dead, and so waits for an operator. */
bool letter_is_dead(const struct subscription *subscription, const struct letter *letter);
/* Whether the letter's event belongs to this table. */
bool letter_is_of_table(const struct letter *letter, const struct relation *table);
/* Whether the letters have reached their limit in number or in bytes, so that reading must stop. */
bool dead_letters_are_full(const struct subscription *subscription);
/* Sets aside the items, from this number on, whose rows have a letter. */
void dead_letters_withhold(struct subscription *subscription, uint64_t from);
/* Sets aside an event that was not queued. False if there is no room. */
bool dead_letters_take(struct subscription *subscription, const struct event *event);
void dead_letters_note_send(struct subscription *subscription, struct lane_batch *lane_batch);
void dead_letters_note_success(struct subscription *subscription,
                               const struct lane_batch *lane_batch);
void dead_letters_note_failure(struct subscription *subscription, const struct lane *lane);
/* Sets aside the item of a batch that has failed, if it was alone and that is allowed. */
bool dead_letters_accept(struct subscription *subscription, struct lane_batch *lane_batch,
                         const struct error *error, enum outcome_kind kind);
bool dead_letters_need_review(const struct subscription *subscription);
/* Queues the letters that are due. For a transactional consumer, only between transactions. */
void dead_letters_review(struct subscription *subscription);
/* Forgets the letters whose items are about to leave the queue. */
void dead_letters_advance(struct subscription *subscription);
/* Call it before the queue is dropped. The letters that were in it go back to waiting. */
void dead_letters_rewind(struct subscription *subscription);
/* Call it before the checkpoint jumps. It discards the letters that will be read again, and all of
 * them if the journal is another one. */
void dead_letters_move(struct subscription *subscription, uint32_t journal, uint64_t sequence);
/* Removes a letter. If a `reason` is given, the audit log keeps its event. The caller must then
 * call dead_letters_changed. */
void dead_letters_discard(struct subscription *subscription, struct letter *letter,
                          const char *actor, const char *reason);
void dead_letters_changed(struct subscription *subscription);
void dead_letters_write_event(struct json_writer *json, const struct subscription *subscription,
                              const struct letter *letter);

/* repair.c: decides which tables are backfilled, and which are listed as needing it. */

void repair_follow_schema(struct subscription *subscription, const struct event *schema);
/* Plans a backfill, or lists the table as needing one, when its rows have changed without change
 * events. */
void repair_table(struct subscription *subscription, const struct relation *relation,
                  const struct table_change *change);
void repair_follow_change(struct subscription *subscription, const struct event *change);
/* Brings the plan into line with the source's tables, and expands a due backfill of all tables into
 * one for each. Returns false while it must wait for the source to run. */
bool repair_review(struct subscription *subscription);
/* Turns a backfill of all tables into one for each. */
void repair_list_tables(struct subscription *subscription);
/* Makes a backfill of one table due. Takes `scope`. */
void repair_request(struct subscription *subscription, struct planned_table *table,
                    struct scope scope);
/* Gives up a table's progress, and makes what it was doing due again. */
void repair_start_over(struct subscription *subscription, struct planned_table *table);
/* Lists a table under `needs_backfill`. */
void repair_report(struct subscription *subscription, struct planned_table *table,
                   const char *reason);
/* Removes a table from the plan, with all that was due, running or needed. */
void repair_forget(struct subscription *subscription, struct planned_table *table);
/* Removes a table from the plan if the plan has nothing left to record about it. */
void repair_prune(struct subscription *subscription, struct planned_table *table);

/* backfill.c: runs the plan's backfills. */

/* Opens any scans that are due, before each read of the journal. Returns the sequence of the last
 * event that may be read. */
uint64_t backfill_prepare(struct subscription *subscription);
/* Queues a notice or some rows. Call it only between transactions. */
void backfill_fill(struct subscription *subscription);
/* Whether to leave a change out. A table without a key gets no changes until its first backfill has
 * copied it, since that brings their effect. */
bool backfill_withholds(const struct subscription *subscription, const struct event *change);
/* Notes the progress that the handled items make. */
void backfill_advance(struct subscription *subscription);
/* Completes a batch that holds a notice. */
void backfill_describe_notice(const struct subscription *subscription, struct batch *batch);
/* Closes a table's scan, if it has one. With `discards`, its bookmark will not be used again. */
void backfill_release(struct subscription *subscription, struct planned_table *table,
                      bool discards);
void backfill_stop(struct subscription *subscription);
/* For status: rows a second, and what a table's scan waits for, or NULL. */
uint64_t backfill_rate(const struct subscription *subscription);
const char *backfill_waiting(const struct subscription *subscription,
                             const struct planned_table *table);

/* saving.c */

/* The record has changed: it is stored within a moment, with whatever else changes until then. */
void saving_soon(struct subscription *subscription);
/* Stores it at once. `done` may be NULL. */
void saving_now(struct subscription *subscription, subscription_done_fn *done, void *data);
/* Whether every change that `plan.commitments` counts is stored. If not, a save is started, and a
 * step follows it. */
bool saving_commit_plan(struct subscription *subscription);
/* Takes the subscription out of the next round of saves. */
void saving_withdraw(struct subscription *subscription);

/* lag.c */

void lag_step(struct subscription *subscription);
/* Counts again, with nobody waiting for the answer. */
void lag_refresh(struct subscription *subscription);
/* Calls engine_lost, and returns true, if retention has passed the checkpoint. */
bool lag_notice_expiry(struct subscription *subscription);

/* operate.c */

/* Answers a request: with `refusal`, which it takes, or else once the record is stored. */
void operate_conclude(struct subscription *subscription, struct error *refusal,
                      subscription_done_fn *done, void *data);
MUST_CHECK struct error *operate_check_has_journal(const struct subscription *subscription);
void operate_reactivate(struct subscription *subscription, struct audit audit);

/* dormant.c: the subscriptions that are stored and not open, such as a removed entry's. */

/* Calls `done` once they are known. */
void dormant_load(subscription_done_fn *done, void *data);
/* Takes the record. */
void dormant_add(struct record *record);
const struct record *dormant_find(const char *id);
void dormant_forget(const char *id);
const struct records *dormant_records(void);
void dormant_delete(const char *id, const char *actor, subscription_done_fn *done, void *data);
void dormant_free(void);

/* status.c */

void status_write(struct json_writer *json, const struct subscription *subscription);
/* Such an object for each subscription, open or not. */
void status_write_all(struct json_writer *json);

/* How long the logs are kept when there is no source to say: seven days. */
#define DEFAULT_RETENTION_US (7 * INT64_C(86400000000))
