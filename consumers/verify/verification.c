/* Each table takes one pass, or two.
 *
 * The first pass sums the hashes of both sides' rows in buckets (digest.h). The sides are not read
 * at one instant, so live writes make buckets differ too. This pass can therefore show that rows
 * are equal, but never that they differ.
 *
 * The second scans the source again, and gives the connector the rows of the buckets that differ. A
 * scan's rows stand exactly as they do at the subscription's checkpoint, and the subscription is
 * held there during each call. So any difference is real, and writing such a row undoes no
 * change. */
#include "consumers/verify/verification.h"

#include <inttypes.h>
#include <sys/param.h>

#include "consumers/sink/sink.h"
#include "consumers/subscription/consumer_entry.h"
#include "consumers/subscription/inspector.h"
#include "consumers/subscription/shaping.h"
#include "consumers/verify/step.h"
#include "pipeline/source/scan.h"
#include "runtime/base/clock.h"
#include "runtime/loop/timer.h"

enum {
    TICK_MS = 50,
    TURN_MS = 50,            /* after which the mirror takes the changes that wait */
    NOTE_AFTER_MS = 3000,    /* of waiting, after which the user is told what for */
    BACKFILL_WAIT_MS = 5000, /* enough for the short backfill that follows a migration */
    MOST_RESTARTS = 20,      /* of one table */
    CHUNKS_PER_TURN = 32,
    ROWS_PER_CHUNK = 4096,
    ROWS_PER_CALL = 2000,
    BYTES_PER_CALL = 1 << 20,
};

enum stage {
    STAGE_DUE,         /* the source is yet to be asked for its newest change */
    STAGE_FINDING,     /* it has been */
    STAGE_CATCHING_UP, /* until the mirror has handled that change */
    STAGE_BEGINNING,   /* the scan loads the definition, and the connector checks the copy for it */
    STAGE_HASHING,
    STAGE_COMPARING,
    STAGE_FINISHING, /* the connector looks for extra rows */
};

struct verification {
    struct inspector inspector;
    struct control_call *call; /* NULL once it has ended */
    struct entry *sink;
    struct subscription *subscription;
    struct source *source;
    struct relations tables;
    bool has_all_tables;
    size_t index;
    struct relation *table; /* as the source has it; `steps.table` is as the copy has it */
    struct timer *tick;
    bool is_finding; /* source_find_now has yet to answer */
    bool is_calling;

    enum stage stage;
    uint64_t start;     /* the table is begun once the mirror is past this event */
    uint64_t sequence;  /* where the subscription was last at rest */
    uint64_t goal;      /* where it is next to rest */
    int64_t arrived_ms; /* at `sequence` */
    bool is_pinned;     /* it stays at the instant at which a table without a key was read */
    bool is_outdated;   /* the table has to be begun again */
    unsigned restarts;
    struct scan *scan;     /* NULL once it has given all */
    struct error *failure; /* of `where` on its last rows */
    struct buffer bookmark;
    bool has_hashed_copy;
    uint64_t source_rows;
    size_t gathered_rows;

    bool asked_for_backfill;
    int64_t backfill_since_ms;
    int64_t progress_ms;
    bool has_noted_wait;
    struct steps steps;
};

static struct verification *verification_of(struct inspector *inspector) {
    return CONTAINER_OF(inspector, struct verification, inspector);
}

static void close_scan(struct verification *self) {
    scan_close(self->scan);
    self->scan = NULL;
    if (self->bookmark.size)
        scan_discard(self->source, buffer_slice(&self->bookmark));
    buffer_clear(&self->bookmark);
}

static void free_if_unused(struct verification *self) {
    if (self->call || self->is_calling || self->is_finding)
        return;
    relations_free(&self->tables);
    relation_release(self->table);
    relation_release(self->steps.table);
    relation_release(self->steps.rows_relation);
    buffer_free(&self->steps.rows);
    buffer_free(&self->bookmark);
    error_free(self->failure);
    report_clear_table(&self->steps.report);
    free(self);
}

/* Takes `error`. Rows that were repaired before a failure are still reported. */
static void end(struct verification *self, struct error *error) {
    struct control_call *call = self->call;
    if (error && self->steps.table && self->steps.report.repairs)
        report_end_table(&self->steps.report, call, self->steps.table->name, 0);
    self->call = NULL;
    close_scan(self);
    steps_close(&self->steps);
    timer_destroy(self->tick);
    inspector_detach(self->subscription);
    free_if_unused(self);
    control_finish(call, error);
}

static void wake(void *data) {
    inspector_wake(((struct verification *)data)->subscription);
}

static void open_scan(struct verification *self, enum stage stage) {
    self->stage = stage;
    self->is_pinned = false;
    self->source_rows = 0;
    self->scan = scan_open(self->source, &(struct scan_options){.schema = self->table->schema,
                                                                .table = self->table->table,
                                                                .sequence = self->sequence,
                                                                .wake = wake,
                                                                .data = self});
}

static void reset_table(struct verification *self, enum stage stage) {
    close_scan(self);
    self->stage = stage;
    self->is_pinned = self->is_outdated = self->has_hashed_copy = false;
    self->source_rows = self->gathered_rows = 0;
    buffer_clear(&self->steps.rows);
    if (self->steps.digest.nonzero_buckets)
        memset(&self->steps.digest, 0, sizeof self->steps.digest);
}

/* `table` may be NULL. */
static void set_table(struct verification *self, struct relation *table) {
    struct relation *was = self->table, *shaped = self->steps.table;
    self->table = table ? relation_retain(table) : NULL;
    self->steps.table =
        table ? relation_retain(shaping_definition(self->subscription, table)) : NULL;
    relation_release(was);
    relation_release(shaped);
}

/* Takes the table's newest definition, which may have another name. False if it has gone. */
static bool refresh_table(struct verification *self) {
    const struct relation *listed = self->tables.items[self->index];
    const struct relations *captured = source_tables(self->source);
    struct relation *found = relations_find(captured, listed->schema, listed->table);
    for (size_t i = 0; !found && listed->table_id && i < captured->count; i++)
        if (captured->items[i]->table_id == listed->table_id)
            found = captured->items[i];
    set_table(self, found);
    return found;
}

/* Fails if the mirror has a copy of a table that the source no longer captures, since that copy was
 * not compared. Such a table is listed as needing a backfill, but is not among the source's
 * tables. */
static struct error *check_none_left_out(const struct verification *self) {
    const struct relations *captured = source_tables(self->source);
    uint64_t left_out = subscription_info(self->subscription).needs_backfill;
    for (size_t i = 0; left_out && i < captured->count; i++)
        left_out -= subscription_table(self->subscription, captured->items[i]).need != NULL;
    if (!left_out || !self->has_all_tables)
        return NULL;
    return error_new(ERROR_CONFLICT,
                     "%s has copies that are no longer captured, so they cannot be compared; "
                     "`moontail status` names them",
                     self->sink->id);
}

/* Moves on to the first table that is still there, or ends. */
static void take_table(struct verification *self) {
    while (self->index < self->tables.count && !refresh_table(self))
        control_note(self->call, "%s is no longer captured",
                     self->tables.items[self->index++]->name);
    if (self->index == self->tables.count) {
        set_table(self, NULL);
        struct error *error = check_none_left_out(self);
        end(self, error ? error : report_conclude(&self->steps.report, self->call, self->sink->id));
        return;
    }
    reset_table(self, STAGE_CATCHING_UP);
    self->start = MAX(self->start, source_head(self->source));
    wake(self);
}

static void end_table(struct verification *self) {
    report_end_table(&self->steps.report, self->call, self->steps.table->name, self->source_rows);
    self->index++;
    self->restarts = 0;
    take_table(self);
}

/* The next tick begins it. `cause` may be NULL. */
static void restart_table(struct verification *self, const struct error *cause) {
    if (++self->restarts > MOST_RESTARTS) {
        end(self, cause
                      ? error_copy(cause)
                      : error_new(ERROR_UNAVAILABLE, "%s keeps changing its definition; try again",
                                  self->steps.table->name));
        return;
    }
    if (!self->steps.report.repairs)
        report_clear_table(&self->steps.report);
    reset_table(self, STAGE_DUE);
    wake(self);
}

static void follow_answer(struct verification *self) {
    enum step_answer answer = self->steps.answer;
    enum step_kind kind = self->steps.kind;
    self->asked_for_backfill |= answer == ANSWER_BACKFILL;
    if (answer >= ANSWER_AGAIN) {
        restart_table(self, NULL);
        return;
    }
    if (answer == ANSWER_DONE && kind != STEP_HASH) {
        end_table(self);
        return;
    }
    if (kind == STEP_BEGIN) {
        self->stage = STAGE_HASHING;
    } else if (kind == STEP_HASH) {
        self->has_hashed_copy = answer == ANSWER_DONE;
    } else if (kind == STEP_COMPARE) {
        buffer_clear(&self->steps.rows);
        self->gathered_rows = 0;
    }
    wake(self);
}

/* Whether it goes on after a job has come back with `error`, which this takes. */
static bool goes_on(struct verification *self, struct error *error) {
    if (!self->call) {
        error_free(error);
        free_if_unused(self);
        return false;
    }
    if (error)
        end(self, error_wrap(error, "cannot verify %s", self->sink->id));
    return !error;
}

static void on_called(void *data, struct error *error) {
    struct verification *self = data;
    self->is_calling = false;
    self->progress_ms = clock_monotonic_ms();
    if (goes_on(self, error))
        follow_answer(self);
}

static void push_step(lua_State *L, void *data) {
    steps_push(L, &((struct verification *)data)->steps);
}

/* While the script is busy with something else, this does nothing, and a tick tries again. */
static void call_step(struct verification *self, enum step_kind kind) {
    self->steps.kind = kind;
    self->steps.answer = ANSWER_MORE;
    self->is_calling =
        sink_call(self->sink, (struct script_call){"verify", push_step, self}, on_called);
}

/* In the first pass, adds the rows to the digest. In the second, gathers those of the buckets that
 * differ. In a table without a key, a row that changed between the passes has moved to another
 * bucket, so the second pass gathers every row. */
static void take_rows(struct verification *self, struct chunk *chunk) {
    struct steps *steps = &self->steps;
    uint64_t key = digest_key(steps->table);
    struct chunk_cursor cursor;
    for (chunk_cursor_init(&cursor, chunk); chunk_next(&cursor); self->source_rows++) {
        uint64_t hash = digest_hash(cursor.event.after, key);
        if (self->stage == STAGE_HASHING) {
            digest_add(&steps->digest, hash);
        } else if (self->is_pinned || digest_differs(&steps->digest, hash)) {
            relation_release(steps->rows_relation);
            steps->rows_relation = relation_retain(cursor.event.relation);
            bytes_put_sized(&steps->rows, cursor.event.after);
            self->gathered_rows++;
        }
    }
}

/* Takes what the scan has for now. False if it has failed. */
static bool read_source(struct verification *self) {
    for (int chunks = 0; self->scan; chunks++) {
        if (chunks == CHUNKS_PER_TURN || self->gathered_rows >= ROWS_PER_CALL ||
            self->steps.rows.size >= BYTES_PER_CALL) {
            if (!self->gathered_rows)
                wake(self);
            break;
        }
        struct scan_rows rows = {0};
        enum scan_result result = scan_next(self->scan, self->sequence, ROWS_PER_CHUNK, &rows);
        if (result == SCAN_WAIT)
            break;
        if (result == SCAN_FAILED || result == SCAN_RESTART)
            return false;
        self->progress_ms = clock_monotonic_ms();
        self->is_pinned = !scan_has_key(self->steps.table);
        if (result == SCAN_DONE) {
            close_scan(self);
        } else {
            buffer_clear(&self->bookmark);
            buffer_put(&self->bookmark, rows.bookmark.data, rows.bookmark.size);
            self->failure = shaping_rows(self->subscription, &rows.chunk);
            take_rows(self, rows.chunk);
            chunk_release(rows.chunk);
            if (self->failure)
                return false;
        }
    }
    return true;
}

/* The copy is hashed while the source is still being scanned. For a table without a key, that waits
 * until the mirror is held at the instant of the source's read. Both sides then show the same
 * instant, so live writes cause no second pass. */
static void advance_hashing(struct verification *self) {
    if (!self->has_hashed_copy) {
        if (self->is_pinned || scan_has_key(self->steps.table))
            call_step(self, STEP_HASH);
    } else if (!self->scan && self->steps.digest.nonzero_buckets) {
        open_scan(self, STAGE_COMPARING);
    } else if (!self->scan) {
        self->stage = STAGE_FINISHING;
    }
}

/* The source's list may be ahead of the journal, so the definition is taken from the scan. */
static void advance_beginning(struct verification *self) {
    struct relation *definition = scan_definition(self->scan);
    if (!definition)
        return;
    set_table(self, definition);
    call_step(self, STEP_BEGIN);
}

static bool may_read(const struct verification *self) {
    if (self->stage == STAGE_BEGINNING)
        return !self->is_calling && !scan_definition(self->scan);
    return self->stage == STAGE_HASHING || !self->is_calling;
}

static void at_rest(struct inspector *inspector, uint64_t sequence) {
    struct verification *self = verification_of(inspector);
    if (sequence != self->sequence)
        self->arrived_ms = clock_monotonic_ms();
    self->sequence = sequence;
    if (self->stage < STAGE_CATCHING_UP || sequence < self->start)
        return;
    bool must_restart = self->is_outdated || subscription_info(self->subscription).in_snapshot;
    must_restart = must_restart || self->failure || (may_read(self) && !read_source(self));
    if (self->is_calling)
        return;
    if (self->failure) {
        end(self, error_wrap(error_copy(self->failure), "cannot verify %s", self->sink->id));
        return;
    }
    if (must_restart) {
        restart_table(self, self->scan ? scan_error(self->scan) : NULL);
        return;
    }
    if (self->stage == STAGE_CATCHING_UP)
        open_scan(self, STAGE_BEGINNING);
    else if (self->stage == STAGE_BEGINNING)
        advance_beginning(self);
    else if (self->stage == STAGE_HASHING)
        advance_hashing(self);
    else if (self->gathered_rows)
        call_step(self, STEP_COMPARE);
    else if (!self->scan)
        self->stage = STAGE_FINISHING;
    if (self->stage == STAGE_FINISHING)
        call_step(self, STEP_FINISH);
    if (!self->is_calling || clock_monotonic_ms() - self->arrived_ms >= TURN_MS)
        self->goal = source_head(self->source);
    if (inspector->limit(inspector) > sequence)
        wake(self);
}

/* The sequence up to which the mirror may read. It is held still while rows are compared. In
 * between, it may take the changes that were waiting, so that neither it nor the verification
 * starves. */
static uint64_t limit(struct inspector *inspector) {
    const struct verification *self = verification_of(inspector);
    if (self->stage < STAGE_CATCHING_UP)
        return UINT64_MAX;
    if (self->is_calling || self->is_pinned || self->gathered_rows)
        return self->sequence;
    uint64_t goal = MAX(self->start, self->goal);
    return self->scan ? MIN(goal, scan_limit(self->scan)) : goal;
}

static void read_schema(struct inspector *inspector, const struct event *schema) {
    struct verification *self = verification_of(inspector);
    const struct relation *table = self->table;
    if (table && (strcmp(schema->relation->name, table->name) == 0 ||
                  (schema->previous && strcmp(schema->previous->name, table->name) == 0)))
        self->is_outdated = true;
}

static struct error *check_delivering(const struct entry *sink, struct subscription_info info) {
    if (info.state == SUBSCRIPTION_PAUSED)
        return error_new(ERROR_UNAVAILABLE,
                         "cannot verify %s: it is paused, and only a mirror that follows its "
                         "source can be compared with it; resume it first",
                         sink->id);
    if (info.state != SUBSCRIPTION_ACTIVE || info.failures)
        return error_new(ERROR_UNAVAILABLE, "cannot verify %s: it is %s: %s", sink->id,
                         info.state ? subscription_state_name(info.state) : "failing",
                         info.error ? info.error : "see `moontail status`");
    return NULL;
}

static struct error *check_running(const struct verification *self) {
    TRY(check_delivering(self->sink, subscription_info(self->subscription)));
    struct error *error = source_check_running(self->source);
    return error ? error_wrap(error, "cannot verify %s", self->sink->id) : NULL;
}

static void interrupted(struct inspector *inspector) {
    struct verification *self = verification_of(inspector);
    struct error *error = check_delivering(self->sink, subscription_info(self->subscription));
    end(self, error ? error
                    : error_new(ERROR_UNAVAILABLE,
                                "cannot verify %s: it has stopped, or gone back to its checkpoint; "
                                "try again",
                                self->sink->id));
}

static void on_found(void *data, struct error *error, struct read_point point) {
    struct verification *self = data;
    self->is_finding = false;
    if (goes_on(self, error)) {
        self->start = point.sequence;
        take_table(self);
    }
}

static struct error *await_backfill(struct verification *self, int64_t now_ms) {
    if (!self->backfill_since_ms)
        self->backfill_since_ms = now_ms;
    if (self->asked_for_backfill || now_ms - self->backfill_since_ms < BACKFILL_WAIT_MS)
        return NULL;
    return error_new(ERROR_UNAVAILABLE,
                     "cannot verify %s: it is in the middle of a backfill, which `moontail status` "
                     "shows; try again when that has ended",
                     self->sink->id);
}

static void note_wait(struct verification *self, struct subscription_info info) {
    const char *awaited = self->scan ? scan_waiting(self->scan) : NULL;
    self->has_noted_wait = true;
    if (info.in_snapshot)
        control_note(self->call, "waiting for a backfill of %s to end", self->sink->id);
    else if (awaited)
        control_note(self->call, "waiting for %s", awaited);
    else if (self->stage == STAGE_FINDING)
        control_note(self->call, "waiting for the source to capture its newest changes");
    else if (info.lag_events && !self->is_calling && !self->is_pinned)
        control_note(self->call, "waiting for %s to catch up: it is %" PRIu64 " events behind",
                     self->sink->id, info.lag_events);
    else
        self->has_noted_wait = false;
}

static void on_tick(void *data) {
    struct verification *self = data;
    struct subscription_info info = subscription_info(self->subscription);
    int64_t now_ms = clock_monotonic_ms();
    struct error *error = check_running(self);
    if (!error && info.in_snapshot)
        error = await_backfill(self, now_ms);
    if (error) {
        end(self, error);
        return;
    }
    if (now_ms - self->progress_ms < NOTE_AFTER_MS)
        self->has_noted_wait = false;
    else if (!self->has_noted_wait)
        note_wait(self, info);
    if (!info.in_snapshot)
        self->backfill_since_ms = 0;
    if (self->stage == STAGE_DUE && !info.in_snapshot) {
        self->stage = STAGE_FINDING;
        self->is_finding = true;
        source_find_now(self->source, on_found, self);
    }
    wake(self);
}

static void on_canceled(struct control_call *call) {
    end(call->data, error_new(ERROR_CANCELED, "interrupted"));
}

static struct error *choose_tables(struct verification *self, const cJSON *names) {
    struct relations mirrored = {0};
    struct error *error = NULL;
    self->has_all_tables = !names;
    inspector_list_tables(self->subscription, names ? &mirrored : &self->tables);
    CONFIG_EACH (name, names) {
        struct relation *table;
        if ((error = relations_resolve(&mirrored, name->valuestring, &table)))
            break;
        if (!relations_find(&self->tables, table->schema, table->table))
            relations_add(&self->tables, table);
    }
    relations_free(&mirrored);
    return error ? error_wrap(error, "--tables") : NULL;
}

struct error *verification_start(struct control_call *call, struct entry *sink, const cJSON *names,
                                 bool repairs) {
    const struct consumer_entry *lifecycle = sink->instance;
    if (lifecycle->phase != CONSUMER_SUBSCRIBED)
        return error_new(ERROR_UNAVAILABLE,
                         "cannot verify %s: a mirror is compared while `moontail run` runs it, and "
                         "this one is not running",
                         sink->id);
    if (config_get(sink->config, "transform"))
        return error_new(ERROR_INVALID,
                         "cannot verify %s: its `transform` makes the copy differ from the source",
                         sink->id);
    struct verification *self = memory_alloc(sizeof *self);
    self->inspector = (struct inspector){limit, at_rest, read_schema, interrupted};
    self->sink = sink;
    self->subscription = lifecycle->subscription;
    self->source = source_of(lifecycle->from);
    self->steps.report.repairs = repairs;
    self->progress_ms = clock_monotonic_ms();
    struct error *error = check_running(self);
    if (error || (error = choose_tables(self, names)) ||
        (error = inspector_attach(self->subscription, &self->inspector))) {
        free_if_unused(self);
        return error;
    }
    self->call = self->steps.call = call;
    self->steps.has_lsn = source_origin(self->source)->has_lsn;
    call->data = self;
    call->canceled = on_canceled;
    steps_open(&self->steps);
    self->tick = timer_create_for(on_tick, self);
    timer_repeat(self->tick, TICK_MS);
    on_tick(self);
    return NULL;
}
