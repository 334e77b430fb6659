#include "pipeline/sqlite/triggers/blobs.h"

#include <math.h>
#include <sys/param.h>

#include "pipeline/sqlite/dbfile.h"
#include "pipeline/sqlite/triggers/gate.h"
#include "pipeline/sqlite/triggers/unlocked.h"
#include "runtime/base/clock.h"

enum {
    READ_US = 10000, /* new changes wait for as long as a read takes */
    /* Comparisons may use 1/SHARE of the time. Up to MOST_SAVED_US of idle time counts towards
     * that, so that a small database is compared without delay. */
    SHARE = 50,
    MOST_SAVED_US = 25000000,
    /* A comparison starts once the application has not written for QUIET_MS, or at the latest
     * MAX_DELAY_MS after its first write. That lets it finish a BLOB which it writes in several
     * transactions. */
    QUIET_MS = 1000,
    MAX_DELAY_MS = 4000,
    MAX_WAIT_MS = 500,
    /* Scans and snapshots stop waiting for a table's first sums once the reading has begun more
     * often than this. */
    MOST_ATTEMPTS = 3,
    MOST_FRUITLESS_READS = 5,
};

/* The walk that is to read next, with its context. */
struct turn {
    struct blob_audit *audit;
    struct relay *relay;
    struct table_sums *table;
    struct walk *walk;
};

static struct blob_sums *sums_of(const struct relay *relay) {
    return relay->replay.redefiner.sums;
}

/* The report goes through the outbox, so that it has a position above every snapshot so far. If a
 * migration has just dropped the outbox, every table is about to be backfilled anyway. */
static struct error *report(sqlite3 *handle, void *data) {
    const struct turn *turn = data;
    const char *tag = turn->relay->source->tag;
    bool has_outbox;
    TRY(outbox_exists(handle, tag, &has_outbox));
    if (!has_outbox)
        return NULL;
    return outbox_put_missed(handle, tag, turn->table->relation->table,
                             walk_backfill_reason(turn->walk, turn->table));
}

static struct error *conclude(struct turn *turn) {
    struct relay *relay = turn->relay;
    if (walk_backfill_reason(turn->walk, turn->table))
        TRY(gate_write(relay->handle, relay->capture->interrupt, MAX_WAIT_MS, true, report, turn));
    walk_settle(sums_of(relay), turn->table, turn->walk);
    return NULL;
}

static struct error *conclude_walks(struct blob_audit *audit, struct relay *relay) {
    MAP_EACH (struct table_sums, table, &sums_of(relay)->tables)
        for (struct walk *walk = table->walks; walk < table->walks + WALK_COUNT; walk++)
            if (walk->has_ended)
                TRY(conclude(&(struct turn){audit, relay, table, walk}));
    return NULL;
}

/* A table whose reading is interrupted again and again might never get its sums. */
static void release_overdue(struct blob_sums *sums) {
    MAP_EACH (struct table_sums, table, &sums->tables)
        if (table_sums_is_awaited(table) && table->first.attempts > MOST_ATTEMPTS)
            blob_sums_release(sums, table);
}

static void notice_changes(struct blob_audit *audit, int64_t data_version) {
    if (!audit->epoch) {
        audit->epoch = 1;
    } else if (data_version != audit->data_version) {
        audit->last_change_ms = clock_monotonic_ms();
        if (!audit->first_change_ms)
            audit->first_change_ms = audit->last_change_ms;
    }
    audit->data_version = data_version;
}

/* When the changes that were noticed make the walks due, or INT64_MAX. */
static int64_t next_epoch_ms(const struct blob_audit *audit) {
    if (!audit->first_change_ms)
        return INT64_MAX;
    return MIN(audit->last_change_ms + QUIET_MS, audit->first_change_ms + MAX_DELAY_MS);
}

int64_t blob_audit_due_ms(const struct blob_audit *audit) {
    return MIN(next_epoch_ms(audit), audit->walks_due_ms);
}

static bool is_watched(const struct table_sums *table) {
    return !table->is_known || table_sums_has_blobs(table);
}

/* When a walk may read next, or INT64_MAX if it has nothing to read. */
static int64_t ready_us(const struct turn *turn) {
    const struct table_sums *table = turn->table;
    const struct walk *walk = turn->walk;
    bool is_due = walk->is_under_way || (walk->epoch < turn->audit->epoch && is_watched(table));
    if (!is_due || walk->has_ended || (!table->is_known && walk != &table->walks[WALK_WHOLE]))
        return INT64_MAX;
    return MAX(turn->audit->pause_until_us,
               table_sums_is_awaited(table) ? 0 : turn->audit->throttle_until_us);
}

/* Chooses the walk that has waited longest among those that are ready, so that a large table holds
 * up no other. Returns when the first one is ready, which is in the past if one was chosen. */
static int64_t choose(struct turn *turn) {
    int64_t now_us = clock_monotonic_us(), first_us = INT64_MAX;
    turn->walk = NULL;
    MAP_EACH (struct table_sums, table, &sums_of(turn->relay)->tables) {
        for (struct walk *walk = table->walks; walk < table->walks + WALK_COUNT; walk++) {
            struct turn candidate = {turn->audit, turn->relay, table, walk};
            int64_t at_us = ready_us(&candidate);
            first_us = MIN(first_us, at_us);
            if (at_us <= now_us && (!turn->walk || walk->read_us < turn->walk->read_us))
                *turn = candidate;
        }
    }
    return first_us;
}

/* SQLite cannot open a BLOB in a table without rowids, or in a column that is not stored. */
static void describe(const struct turn *turn, const struct table *stored) {
    struct table_sums *table = turn->table;
    table->key_is_rowid = stored->key_is_rowid;
    for (size_t i = 0; i < table->relation->column_count; i++)
        if (!stored->rowid || stored->fields[i].is_virtual)
            blob_sums_skip(sums_of(turn->relay), table, i);
}

/* Selects the rowid, and then the row with NULL for the values that its hashes leave out. */
static struct error *prepare_range(const struct turn *turn, const char *rowid,
                                   sqlite3_stmt **rows) {
    const struct relation *relation = turn->table->relation;
    sqlite3_str *values = sqlite3_str_new(NULL);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        bool is_hashed = column->key || !turn->table->is_skipped[i];
        sqlite3_str_appendf(values, is_hashed ? ", \"%w\"" : ", NULL", column->name);
    }
    TRY(query_prepare(turn->relay->handle, rows,
                      "SELECT %s%z FROM main.\"%w\" NOT INDEXED WHERE %s > ? ORDER BY 1", rowid,
                      sqlite3_str_finish(values), relation->table, rowid));
    if (turn->walk->to.has_rowid)
        sqlite3_bind_int64(*rows, 1, turn->walk->to.rowid);
    else
        sqlite3_bind_double(*rows, 1, -INFINITY);
    return NULL;
}

static struct error *read_range(const struct turn *turn, const char *rowid, int64_t deadline_us) {
    struct walk *walk = turn->walk;
    struct buffer row = {0};
    sqlite3_stmt *rows;
    TRY(prepare_range(turn, rowid, &rows));
    int result;
    while ((result = sqlite3_step(rows)) == SQLITE_ROW) {
        walk->to = (struct rowid_bound){true, sqlite3_column_int64(rows, 0)};
        buffer_clear(&row);
        sqlite_put_row(&row, rows);
        struct bytes in = bytes_of(buffer_slice(&row));
        value_take(&in);
        walk_take(walk, turn->table, bytes_take(&in, bytes_left(&in)));
        turn->audit->fruitless_reads = 0;
        if (clock_monotonic_us() >= deadline_us)
            break;
    }
    walk->has_ended = result == SQLITE_DONE;
    struct error *error = sqlite_check(turn->relay->handle, result);
    sqlite3_finalize(rows);
    buffer_free(&row);
    return error;
}

/* The walk of appended rows begins after the last row that the table has now. */
static struct error *skip_to_end(const struct turn *turn, const char *rowid) {
    struct error *error =
        query_integer(turn->relay->handle, &turn->walk->to.rowid, "SELECT max(%s) FROM main.\"%w\"",
                      rowid, turn->table->relation->table);
    if (error)
        walk_abandon(turn->walk);
    turn->walk->has_ended = !error;
    return error;
}

static struct error *hash_row(sqlite3_stmt *row, void *hash) {
    struct buffer values = {0};
    sqlite_put_row(&values, row);
    *(uint64_t *)hash = slice_hash(buffer_slice(&values)) | 1;
    buffer_free(&values);
    return NULL;
}

/* Hashes the primary key of the row at which the walk stands, or its stored values if there is no
 * key. The hash is 0 if no row has that rowid. */
static struct error *hash_last_row(const struct turn *turn, const struct table *stored,
                                   uint64_t *hash) {
    const struct relation *relation = stored->relation;
    bool has_key = relation_key(relation, 1) != NULL;
    sqlite3_str *columns = sqlite3_str_new(NULL);
    for (size_t i = 0; i < relation->column_count; i++)
        if (has_key ? relation->columns[i].key : !stored->fields[i].is_virtual)
            sqlite3_str_appendf(columns, "%s\"%w\"", sqlite3_str_length(columns) ? ", " : "",
                                relation->columns[i].name);
    *hash = 0;
    return query_each(turn->relay->handle, hash_row, hash,
                      "SELECT %z FROM main.\"%w\" WHERE %s = %lld", sqlite3_str_finish(columns),
                      relation->table, stored->rowid, (long long)turn->walk->to.rowid);
}

/* VACUUM may renumber the rows of a table that has no INTEGER PRIMARY KEY. It changes the schema's
 * version, but so does all other DDL. It keeps the rows in order, so a walk can go on if the row at
 * which it stopped still has the same rowid. Otherwise this abandons the walk. */
static struct error *check_rowids(const struct turn *turn, const struct table *stored) {
    struct walk *walk = turn->walk;
    if (stored->key_is_rowid || !walk->to.has_rowid || !stored->rowid ||
        walk->schema_version == turn->audit->catalog_version)
        return NULL;
    uint64_t hash;
    TRY(hash_last_row(turn, stored, &hash));
    if (!hash || hash != walk->last_row_hash)
        walk_abandon(walk);
    return NULL;
}

static bool has_same_columns(const struct relation *stored, const struct relation *known) {
    bool is_same = stored->column_count == known->column_count;
    for (size_t i = 0; is_same && i < known->column_count; i++)
        is_same = strcmp(stored->columns[i].name, known->columns[i].name) == 0 &&
                  stored->columns[i].key == known->columns[i].key;
    return is_same;
}

/* The schema may have changed since the last round. That is no reason to leave the other tables
 * unread, but a table that was migrated or dropped has to wait until the journal has caught up. */
static struct error *pass_over(const struct turn *turn) {
    if (turn->audit->catalog_version == turn->relay->mark.schema_version)
        return error_new(ERROR_INTERNAL, "the journal's definition of %s is not the database's",
                         turn->table->relation->name);
    turn->walk->read_us = clock_monotonic_us();
    turn->table->first.attempts += !turn->table->is_known;
    return NULL;
}

static struct error *take_turn(const struct turn *turn, int64_t end, int64_t deadline_us) {
    struct walk *walk = turn->walk;
    const struct table *stored = catalog_find(&turn->audit->catalog, turn->table->relation->table);
    if (!stored || !has_same_columns(stored->relation, turn->table->relation))
        return pass_over(turn);
    bool is_whole = walk == &turn->table->walks[WALK_WHOLE];
    if (walk->is_under_way || !is_whole)
        TRY(check_rowids(turn, stored));
    bool begins = is_whole ? !walk->is_under_way : !walk->ahead;
    if (begins) {
        describe(turn, stored);
        walk_begin(walk, turn->table, !is_whole);
        turn->table->first.attempts += !turn->table->is_known;
    }
    walk->epoch = walk->is_under_way ? walk->epoch : turn->audit->epoch;
    walk->read_us = clock_monotonic_us();
    walk->from = walk->to;
    walk->end = end;
    walk->schema_version = turn->audit->catalog_version;
    struct error *error = NULL;
    if (!stored->rowid)
        walk->has_ended = true;
    else if (begins && !is_whole)
        TRY(skip_to_end(turn, stored->rowid));
    else
        error = read_range(turn, stored->rowid, deadline_us);
    walk->is_under_way = !walk->has_ended;
    /* That row is still in the cache if a writer has cut the range short. Without its hash, the
     * walk only begins again after the next change of the schema. */
    if (stored->rowid && !stored->key_is_rowid && (walk->is_under_way || !is_whole))
        error_free(hash_last_row(turn, stored, &walk->last_row_hash));
    return error;
}

static bool is_wanted(const struct turn *turn) {
    return pending_tables_is_wanted(sums_of(turn->relay)->pending);
}

/* Gives each ready walk at most one turn, until READ_US has passed. `end` is the outbox's. */
static struct error *take_turns(struct turn *turn, int64_t end) {
    struct blob_audit *audit = turn->audit;
    int64_t began_us = clock_monotonic_us(), now_us = began_us;
    struct error *error = NULL;
    for (; !error && turn->walk && turn->walk->read_us <= began_us && now_us < began_us + READ_US;
         choose(turn)) {
        error = take_turn(turn, end, began_us + READ_US);
        int64_t spent_us = clock_monotonic_us() - now_us;
        now_us += spent_us;
        if (!table_sums_is_awaited(turn->table))
            audit->throttle_until_us =
                MAX(audit->throttle_until_us, now_us - MOST_SAVED_US) + spent_us * SHARE;
    }
    if (!dbfile_in_wal(turn->relay->handle) || !is_wanted(turn))
        audit->pause_until_us = now_us + (now_us - began_us);
    return error;
}

/* With a rollback journal, a reader's lock makes the application's commits wait or fail, so the
 * walks give way to writers instead. They keep the lock only for a backfill or a snapshot, which
 * will take it too, and for a row that takes longer to read than the writers ever pause. */
static struct error *take_turns_giving_way(struct turn *turn, int64_t end) {
    struct blob_audit *audit = turn->audit;
    sqlite3 *handle = turn->relay->handle;
    if (dbfile_in_wal(handle) || is_wanted(turn) ||
        audit->fruitless_reads >= MOST_FRUITLESS_READS) {
        audit->fruitless_reads = 0;
        return take_turns(turn, end);
    }
    struct unlocked unlocked;
    TRY(unlocked_begin(&unlocked, handle));
    audit->fruitless_reads++;
    struct error *error = take_turns(turn, end);
    unlocked_end(&unlocked);
    if (!error)
        audit->fruitless_reads = 0;
    if (!error_has_code(error, "SQLITE_BUSY"))
        return error;
    error_free(error);
    return NULL;
}

/* The caller has opened a transaction, so the rows and the end of the outbox are seen at the same
 * instant. */
static struct error *read_in_transaction(struct turn *turn) {
    struct blob_audit *audit = turn->audit;
    const struct relay *relay = turn->relay;
    int64_t version, end;
    bool has_outbox = true;
    TRY(query_integer(relay->handle, &version, "PRAGMA main.schema_version"));
    if (version != relay->mark.schema_version)
        TRY(outbox_exists(relay->handle, relay->source->tag, &has_outbox));
    if (!has_outbox)
        return NULL;
    if (audit->catalog_version != version)
        TRY(catalog_load(&audit->catalog, relay->handle, relay->source->tables));
    audit->catalog_version = version;
    TRY(outbox_end(relay->handle, relay->source->tag, &end));
    return take_turns_giving_way(turn, end);
}

/* Sets the time of the next step. It is due at once if a walk has ended, because a round of the
 * relay has to apply the changes that the walk saw before it can be concluded. The same holds if
 * the sums have changed, because only a round stores them. */
static void plan(struct blob_audit *audit, struct relay *relay) {
    struct blob_sums *sums = sums_of(relay);
    bool needs_round = !list_empty(&sums->unstored);
    MAP_EACH (const struct table_sums, table, &sums->tables)
        for (const struct walk *walk = table->walks; walk < table->walks + WALK_COUNT; walk++)
            needs_round |= walk->has_ended;
    audit->walks_due_ms =
        needs_round ? 0 : choose(&(struct turn){.audit = audit, .relay = relay}) / 1000 + 1;
    sums->needs_audit = false;
}

struct error *blob_audit_step(struct blob_audit *audit, struct relay *relay) {
    notice_changes(audit, relay->data_version);
    if (!sums_of(relay)->needs_audit && clock_monotonic_ms() < blob_audit_due_ms(audit))
        return NULL;
    audit->walks_due_ms = 0; /* in case this step fails */
    blob_sums_publish(sums_of(relay));
    if (clock_monotonic_ms() >= next_epoch_ms(audit)) {
        audit->epoch++;
        audit->first_change_ms = 0;
    }
    TRY(conclude_walks(audit, relay));
    release_overdue(sums_of(relay));
    struct turn turn = {.audit = audit, .relay = relay};
    choose(&turn);
    if (turn.walk) {
        TRY(sqlite_exec(relay->handle, "BEGIN"));
        TRY(query_finish(relay->handle, read_in_transaction(&turn)));
    }
    plan(audit, relay);
    return NULL;
}

void blob_audit_free(struct blob_audit *audit) {
    catalog_free(&audit->catalog);
}
