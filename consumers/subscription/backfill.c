/* Runs a plan's backfills: tells the consumer when they begin and end, keeps a few tables' scans
 * open, and puts their rows in the queue between transactions. The plan changes only when the
 * consumer has handled what was queued, so a restart of reading simply does the same again. */
#include <sys/param.h>

#include "consumers/subscription/engine.h"
#include "consumers/subscription/notice.h"
#include "consumers/subscription/shaping.h"
#include "pipeline/source/scan.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum {
    /* Each scanner holds one table's scan. The last is for a table without a key, which is read
     * whole at one instant. Live changes wait at that instant until all its rows are delivered. */
    SCANNERS = 5,
    KEYLESS = SCANNERS - 1,
    CALLS_PER_TURN = 64,
    RETRY_INITIAL_MS = 200,
    RETRY_MAX_MS = 10000,
    FIRST_POLL_MS = 5,
    LONGEST_POLL_MS = 250,
    SAVES_PER_BACKFILL = 400,
};

/* One result of a scan: some rows, or the table's end. Its bookmark goes into the plan once every
 * item before number `after` has been handled. */
struct piece {
    struct list link;
    struct scanner *scanner;
    struct chunk *chunk; /* NULL at the table's end, and once it is queued */
    bool is_last;
    struct buffer bookmark;
    uint64_t sequence;
    uint64_t rows;
    uint64_t after;
};

struct scanner {
    struct planned_table *table;
    struct scan *scan; /* NULL while a table that must keep its scanner waits to be tried again */
    bool is_exhausted;
    /* For a table without a key, the notice is queued only when the first piece has come. The piece
     * waits in `held` meanwhile. */
    bool is_prepared;
    struct piece *held;
};

struct backfilling {
    struct scanner scanners[SCANNERS];
    size_t turn;
    bool may_open; /* a scanner or a waiting table may have become available */
    struct list pieces;
    size_t queued_rows;
    struct notice notice;
    struct timer *timer;
    int64_t wake_ms;
    struct estimate *estimate;
    int64_t started_ms;
    uint64_t rows; /* handled since then */
    uint64_t saved_rows;
};

/* A request for estimates of row counts. If reading stops before the answer comes, `subscription`
 * is set to NULL and the callback frees it. */
struct estimate {
    struct subscription *subscription;
    struct relations tables;
};

static void on_timer(void *data) {
    struct subscription *subscription = data;
    subscription->backfilling->may_open = true;
    engine_schedule(subscription);
}

static void wake_at(struct backfilling *self, int64_t time_ms) {
    if (timer_active(self->timer) && self->wake_ms <= time_ms)
        return;
    int64_t now_ms = clock_monotonic_ms();
    self->wake_ms = time_ms;
    timer_start(self->timer, time_ms > now_ms ? (uint64_t)(time_ms - now_ms) : 0);
}

static void on_estimated(void *data, struct error *error, const uint64_t *rows) {
    struct estimate *estimate = data;
    struct subscription *subscription = estimate->subscription;
    for (size_t i = 0; subscription && !error && i < estimate->tables.count; i++) {
        struct planned_table *table =
            plan_find(&subscription->plan, estimate->tables.items[i]->name);
        if (table && table->stage)
            table->estimated_rows = rows[i];
    }
    if (subscription)
        subscription->backfilling->estimate = NULL;
    error_free(error);
    relations_free(&estimate->tables);
    free(estimate);
}

static void estimate_rows(struct subscription *subscription) {
    struct backfilling *self = subscription->backfilling;
    if (list_empty(&subscription->plan.waiting))
        return;
    if (self->estimate)
        self->estimate->subscription = NULL;
    struct estimate *estimate = self->estimate = memory_alloc(sizeof *estimate);
    estimate->subscription = subscription;
    LIST_EACH (link, &subscription->plan.waiting) {
        if (!TABLE_OF(link, waiting_link)->run.where)
            relations_add(&estimate->tables, TABLE_OF(link, waiting_link)->relation);
    }
    source_estimate(subscription->source, &estimate->tables, NULL, on_estimated, estimate);
}

static void piece_free(struct piece *piece) {
    list_remove(&piece->link);
    chunk_release(piece->chunk);
    buffer_free(&piece->bookmark);
    free(piece);
}

/* Closes a scanner's scan. Rows that it has queued are still delivered, but their bookmarks are
 * dropped, so the next scan reads them again. */
static void close_scan(struct backfilling *self, struct scanner *scanner) {
    LIST_EACH (link, &self->pieces) {
        struct piece *piece = CONTAINER_OF(link, struct piece, link);
        if (piece->scanner != scanner)
            continue;
        self->queued_rows -= piece->rows;
        piece_free(piece);
    }
    if (scanner->held)
        piece_free(scanner->held);
    scan_close(scanner->scan);
    *scanner = (struct scanner){.table = scanner->table};
    self->may_open = true;
}

static void release_scanner(struct subscription *subscription, struct scanner *scanner) {
    close_scan(subscription->backfilling, scanner);
    if (scanner->table)
        list_append(&subscription->plan.waiting, &scanner->table->waiting_link);
    scanner->table = NULL;
}

static struct scanner *scanner_of(struct backfilling *self, const struct planned_table *table) {
    for (size_t i = 0; self && i < SCANNERS; i++)
        if (self->scanners[i].table == table)
            return &self->scanners[i];
    return NULL;
}

void backfill_release(struct subscription *subscription, struct planned_table *table,
                      bool discards) {
    struct scanner *scanner = scanner_of(subscription->backfilling, table);
    if (scanner)
        release_scanner(subscription, scanner);
    if (discards && table->bookmark.size)
        scan_discard(subscription->source, buffer_slice(&table->bookmark));
}

/* Whether this is a table without a key whose copy is under way. Its rows were all read at one
 * instant, and the subscription must not read past that until the rest are delivered. */
static bool is_keyless_under_way(const struct planned_table *table) {
    return table && table->bookmark.size && !scan_has_key(table->relation);
}

static void assign_scanner(struct scanner *scanner, struct planned_table *table) {
    list_remove(&table->waiting_link);
    scanner->table = table;
}

static void start_backfilling(struct subscription *subscription) {
    struct backfilling *self = subscription->backfilling = memory_alloc(sizeof *self);
    self->timer = timer_create_for(on_timer, subscription);
    self->may_open = true;
    self->started_ms = clock_monotonic_ms();
    estimate_rows(subscription);
    LIST_EACH (link, &subscription->plan.waiting) {
        if (is_keyless_under_way(TABLE_OF(link, waiting_link)) && !self->scanners[KEYLESS].table)
            assign_scanner(&self->scanners[KEYLESS], TABLE_OF(link, waiting_link));
    }
}

void backfill_stop(struct subscription *subscription) {
    struct backfilling *self = subscription->backfilling;
    if (!self)
        return;
    for (size_t i = 0; i < SCANNERS; i++)
        release_scanner(subscription, &self->scanners[i]);
    if (self->estimate)
        self->estimate->subscription = NULL;
    notice_drop(subscription, &self->notice);
    timer_destroy(self->timer);
    free(self);
    subscription->backfilling = NULL;
}

static bool may_try(struct backfilling *self, const struct planned_table *table) {
    if (table->retry_ms <= clock_monotonic_ms())
        return true;
    wake_at(self, table->retry_ms);
    return false;
}

static struct scanner *find_idle_scanner(struct backfilling *self, bool has_key) {
    for (size_t i = has_key ? 0 : KEYLESS; i < (has_key ? KEYLESS : SCANNERS); i++)
        if (!self->scanners[i].table)
            return &self->scanners[i];
    return NULL;
}

static void open_scans(struct subscription *subscription) {
    struct backfilling *self = subscription->backfilling;
    self->may_open = false;
    LIST_EACH (link, &subscription->plan.waiting) {
        struct planned_table *table = TABLE_OF(link, waiting_link);
        struct scanner *scanner = find_idle_scanner(self, scan_has_key(table->relation));
        if (scanner && may_try(self, table))
            assign_scanner(scanner, table);
    }
    for (struct scanner *scanner = self->scanners; scanner < self->scanners + SCANNERS; scanner++) {
        const struct planned_table *table = scanner->table;
        if (!table || scanner->scan || !may_try(self, table))
            continue;
        scanner->is_prepared = scan_has_key(table->relation) || table->bookmark.size;
        scanner->scan =
            scan_open(subscription->source, &(struct scan_options){
                                                .schema = table->relation->schema,
                                                .table = table->relation->table,
                                                .where = table->run.where,
                                                .sequence = subscription->reading.sequence,
                                                .bookmark = buffer_slice(&table->bookmark),
                                                .wake = engine_schedule,
                                                .data = subscription,
                                            });
    }
}

/* Whether the subscription starts with a backfill that has yet to begin. */
static bool awaits_first_backfill(const struct subscription *subscription) {
    const struct list *due = &subscription->plan.due;
    const struct planned_table *first = list_empty(due) ? NULL : TABLE_OF(due->next, due_link);
    return subscription->record.snapshot == SNAPSHOT_FIRST ||
           (first && first->due.flags & SCOPE_OPENS && !first->missing_since_ms && !first->stage);
}

/* Polls for the source to run. One that starts together with its consumer is usually ready within
 * milliseconds, so the first waits are short, and each is about as long as all the earlier ones
 * together. */
static void poll_source(struct backfilling *self) {
    int64_t now = clock_monotonic_ms();
    wake_at(self, now + MIN(FIRST_POLL_MS + now - self->started_ms, LONGEST_POLL_MS));
}

uint64_t backfill_prepare(struct subscription *subscription) {
    struct reading *reading = &subscription->reading;
    bool is_reviewed = repair_review(subscription);
    if (is_reviewed && !engine_backfills(subscription) && !subscription->backfilling)
        return UINT64_MAX;
    if (!subscription->backfilling)
        start_backfilling(subscription);
    struct backfilling *self = subscription->backfilling;
    if (!is_reviewed)
        poll_source(self);
    if (self->may_open)
        open_scans(subscription);
    if (awaits_first_backfill(subscription)) {
        reading->between_transactions = true;
        return reading->sequence;
    }
    const struct scanner *keyless = &self->scanners[KEYLESS];
    bool is_ending = reading->between_transactions && !list_empty(&subscription->plan.finished);
    if (self->notice.is_queued || is_ending || keyless->is_exhausted ||
        (!keyless->scan && is_keyless_under_way(keyless->table)))
        return reading->sequence;
    return keyless->scan ? scan_limit(keyless->scan) : UINT64_MAX;
}

bool backfill_withholds(const struct subscription *subscription, const struct event *change) {
    if (!subscription->backfilling || change->op == OP_SCHEMA || scan_has_key(change->relation))
        return false;
    const struct planned_table *table = plan_find(&subscription->plan, change->relation->name);
    return table && (table->due.flags & SCOPE_FIRST ||
                     (table->stage == STAGE_COPYING && table->run.flags & SCOPE_FIRST));
}

static void fail(struct subscription *subscription, struct scanner *scanner, const char *message) {
    struct planned_table *table = scanner->table;
    if (!table->error || strcmp(table->error, message) != 0)
        log_warn(subscription->record.owner, "the backfill of %s for %s cannot go on for now: %s",
                 table->name, subscription->record.id, message);
    plan_set_error(&subscription->plan, table, message);
    table->retry_ms =
        clock_monotonic_ms() + (int64_t)backoff_ms(RETRY_INITIAL_MS, RETRY_MAX_MS, table->failures);
    if (is_keyless_under_way(table))
        close_scan(subscription->backfilling, scanner);
    else
        release_scanner(subscription, scanner);
    engine_schedule(subscription);
}

static bool has_queued_pieces(struct backfilling *self, const struct scanner *scanner) {
    LIST_EACH (link, &self->pieces) {
        if (CONTAINER_OF(link, struct piece, link)->scanner == scanner)
            return true;
    }
    return false;
}

/* NULL if the scan has nothing for now. A scan that has failed stays open until its queued rows are
 * handled, so that the next one starts after them. */
static struct piece *take_piece(struct subscription *subscription, struct scanner *scanner) {
    struct scan_rows rows = {0};
    uint64_t sequence = subscription->reading.sequence;
    enum scan_result result =
        scan_next(scanner->scan, sequence, subscription->dispatcher.batch_size, &rows);
    struct error *error = result == SCAN_ROWS ? shaping_rows(subscription, &rows.chunk) : NULL;
    if (error) {
        fail(subscription, scanner, error->message);
        chunk_release(rows.chunk);
        error_free(error);
        return NULL;
    }
    if (result == SCAN_FAILED && !has_queued_pieces(subscription->backfilling, scanner))
        fail(subscription, scanner, scan_error(scanner->scan)->message);
    else if (result == SCAN_RESTART)
        repair_start_over(subscription, scanner->table);
    if (result != SCAN_ROWS && result != SCAN_DONE)
        return NULL;
    struct piece *piece = memory_alloc(sizeof *piece);
    *piece = (struct piece){.scanner = scanner,
                            .chunk = rows.chunk,
                            .is_last = result == SCAN_DONE,
                            .sequence = sequence};
    buffer_put(&piece->bookmark, rows.bookmark.data, rows.bookmark.size);
    scanner->is_exhausted = piece->is_last;
    plan_set_error(&subscription->plan, scanner->table, NULL);
    return piece;
}

/* Marks the row that was queued last, if it is this table's. */
static void mark_last_row(struct subscription *subscription, const struct planned_table *table) {
    const struct backfilling *self = subscription->backfilling;
    const struct queue *queue = &subscription->queue;
    struct queued *last = queue_size(queue) ? queue_at(queue, queue->end - 1) : NULL;
    if (!last || last->event.op != OP_SNAPSHOT ||
        strcmp(last->event.relation->name, table->name) != 0)
        return;
    size_t unread = table->backfill->unfinished;
    for (const struct scanner *scanner = self->scanners; scanner < self->scanners + SCANNERS;
         scanner++)
        unread -= scanner->is_exhausted && scanner->table->backfill == table->backfill;
    last->end = unread ? ENDS_TABLE : ENDS_BACKFILL;
}

static void queue_piece(struct subscription *subscription, struct piece *piece) {
    struct backfilling *self = subscription->backfilling;
    if (piece->is_last) {
        mark_last_row(subscription, piece->scanner->table);
    } else {
        struct chunk_cursor cursor;
        for (chunk_cursor_init(&cursor, piece->chunk); chunk_next(&cursor); piece->rows++)
            if (!skipped_includes(&subscription->record, &cursor.event, 0))
                queue_add(&subscription->queue, subscription->options.view, &cursor.event, 0);
    }
    delivery_admit(subscription, true);
    if (piece->is_last)
        dispatcher_flush(&subscription->dispatcher, subscription->dispatcher.end);
    chunk_release(piece->chunk);
    piece->chunk = NULL;
    piece->after = subscription->queue.end;
    self->queued_rows += piece->rows;
    list_append(&self->pieces, &piece->link);
}

static bool has_room(const struct subscription *subscription) {
    size_t queued = subscription->backfilling->queued_rows;
    if (dead_letters_are_full(subscription))
        return false;
    return !queued || (queued < delivery_window(subscription) &&
                       subscription->queue.row_bytes < delivery_window_bytes(subscription));
}

/* Whether the held piece of a table without a key may be queued. The first piece has no rows, only
 * a bookmark that names the instant of the read. Rows wait until that bookmark is stored, because
 * otherwise a restart could deliver live changes between two of them. */
static bool may_queue_held(struct subscription *subscription, const struct scanner *scanner) {
    const struct chunk *chunk = scanner->held->chunk;
    if (scanner->table->rows)
        return true;
    return (!chunk || !chunk->count || scanner->table->bookmark.size) &&
           saving_commit_plan(subscription);
}

/* Whether it queued a piece. */
static bool serve(struct subscription *subscription, struct scanner *scanner) {
    struct backfilling *self = subscription->backfilling;
    if (!scanner->held && scanner->scan && !scanner->is_exhausted) {
        /* A scan that fails is closed, which resets the scanner. */
        struct piece *piece = take_piece(subscription, scanner);
        scanner->held = piece;
    }
    if (!scanner->held)
        return false;
    if (!scanner->is_prepared)
        notice_keyless_table(subscription, &self->notice, scanner->table);
    scanner->is_prepared = true;
    if (self->notice.is_queued ||
        (scanner == &self->scanners[KEYLESS] && !may_queue_held(subscription, scanner)))
        return false;
    queue_piece(subscription, scanner->held);
    scanner->held = NULL;
    return true;
}

/* Tables take turns, each for as long as it has rows and there is room. */
static void queue_rows(struct subscription *subscription) {
    struct backfilling *self = subscription->backfilling;
    int calls = 0;
    for (size_t i = 0; i < SCANNERS && has_room(subscription) && !self->notice.is_queued; i++) {
        struct scanner *scanner = &self->scanners[self->turn++ % SCANNERS];
        while (has_room(subscription) && serve(subscription, scanner))
            if (++calls == CALLS_PER_TURN) {
                engine_schedule(subscription);
                return;
            }
    }
}

void backfill_fill(struct subscription *subscription) {
    struct backfilling *self = subscription->backfilling;
    if (!self || self->notice.is_queued)
        return;
    if (!list_empty(&subscription->plan.finished)) {
        notice_end(subscription, &self->notice);
        return;
    }
    bool is_ready = repair_review(subscription);
    bool is_first = awaits_first_backfill(subscription);
    if (is_ready && !list_empty(&subscription->plan.due) &&
        (is_first || reading_passed_backlog(subscription))) {
        int64_t again_ms = notice_begin(subscription, &self->notice);
        if (again_ms)
            wake_at(self, again_ms);
    }
    if (is_first && !awaits_first_backfill(subscription))
        engine_schedule(subscription);
    queue_rows(subscription);
}

/* A crash repeats the rows that came since the last save. A fast backfill would have many between
 * two regular saves, so it also saves after each small share of the table. */
static void save_progress(struct subscription *subscription, const struct planned_table *table) {
    struct backfilling *self = subscription->backfilling;
    uint64_t total = table->estimated_rows > self->rows ? table->estimated_rows : self->rows;
    if (self->rows - self->saved_rows <= total / SAVES_PER_BACKFILL) {
        saving_soon(subscription);
        return;
    }
    self->saved_rows = self->rows;
    saving_now(subscription, NULL, NULL);
}

static void note_progress(struct subscription *subscription, struct piece *piece) {
    struct backfilling *self = subscription->backfilling;
    struct planned_table *table = piece->scanner->table;
    bool is_last = piece->is_last;
    reading_move_to(subscription,
                    (struct checkpoint){.sequence = piece->sequence,
                                        .cutoff = subscription->record.checkpoint.cutoff});
    self->queued_rows -= piece->rows;
    self->rows += piece->rows;
    table->rows += piece->rows;
    if (!is_last && !table->bookmark.size && !scan_has_key(table->relation))
        subscription->plan.commitments++;
    if (!is_last) {
        struct buffer old = table->bookmark;
        table->bookmark = piece->bookmark;
        piece->bookmark = old;
    }
    piece_free(piece);
    plan_touch(&subscription->plan, table);
    save_progress(subscription, table);
    if (is_last) {
        backfill_release(subscription, table, true);
        plan_set_stage(&subscription->plan, table, STAGE_COPIED);
    }
    engine_schedule(subscription);
}

void backfill_advance(struct subscription *subscription) {
    struct backfilling *self = subscription->backfilling;
    if (!self)
        return;
    while (!list_empty(&self->pieces)) {
        struct piece *piece = CONTAINER_OF(self->pieces.next, struct piece, link);
        if (piece->after > subscription->dispatcher.checkpoint)
            break;
        list_pop(&self->pieces);
        note_progress(subscription, piece);
    }
    if (self->notice.is_queued && !queue_size(&subscription->queue)) {
        bool adds_tables = self->notice.kind == BATCH_SNAPSHOT_BEGIN && self->notice.tables.count;
        notice_complete(subscription, &self->notice);
        if (adds_tables)
            estimate_rows(subscription);
        self->may_open = true;
        engine_schedule(subscription);
    }
    if (engine_backfills(subscription) || !subscription->repair.is_reviewed ||
        self->notice.is_queued)
        return;
    backfill_stop(subscription);
    subscription->reading.backlog.is_measured = false;
    free(subscription->record.skipped_rows);
    subscription->record.skipped_rows = NULL;
    engine_schedule(subscription);
}

void backfill_describe_notice(const struct subscription *subscription, struct batch *batch) {
    notice_describe(&subscription->backfilling->notice, batch);
}

uint64_t backfill_rate(const struct subscription *subscription) {
    const struct backfilling *self = subscription->backfilling;
    int64_t elapsed_ms = self ? clock_monotonic_ms() - self->started_ms : 0;
    return elapsed_ms > 0 ? self->rows * 1000 / (uint64_t)elapsed_ms : 0;
}

const char *backfill_waiting(const struct subscription *subscription,
                             const struct planned_table *table) {
    const struct scanner *scanner = scanner_of(subscription->backfilling, table);
    return scanner && scanner->scan ? scan_waiting(scanner->scan) : NULL;
}
