/* A look has four steps, each taken only if the one before has seen a difference: the server's
 * snapshot, which moves with every commit; any activity in the catalog; a signature of the rows
 * that concern the source; and the tables whose own rows have changed. */
#include "pipeline/postgres/watch.h"

#include <sys/param.h>

#include "pipeline/event/mask.h"
#include "pipeline/postgres/partitions.h"
#include "pipeline/postgres/publication.h"
#include "pipeline/postgres/settle.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

enum {
    /* A check that is slow is followed by a rest, which keeps its share of a core low.
     */
    CHEAP_CHECK_MS = 10,
    REST_FACTOR = 150,
    LONGEST_REST_MS = 2500,
    /* Postgres flushes an asynchronous commit within three times wal_writer_delay. */
    FLUSH_DELAY_MS = 700,
};

/* The stream must not wait long for another session's lock. */
#define LIMIT_LOCK_WAITS "SET lock_timeout = '100ms';"

static void add_problem(struct pg_watch *watch, const char *table, struct error *problem) {
    if (!strstr(buffer_text(&watch->known_problems), problem->message))
        log_warn(watch->session->source->id, "%s", problem->message);
    cJSON *item = cJSON_CreateObject();
    if (table)
        cJSON_AddStringToObject(item, "table", table);
    cJSON_AddStringToObject(item, "problem", problem->message);
    cJSON_AddItemToArray(watch->problems, item);
    error_free(problem);
}

static void report_problems(struct pg_watch *watch) {
    buffer_clear(&watch->known_problems);
    CONFIG_EACH (item, watch->problems)
        buffer_put_text(&watch->known_problems, json_get_text(item, "problem"));
    capture_table_problems(watch->session->capture, watch->problems);
    watch->problems = NULL;
}

static struct error *keep_finding(void *data, enum pg_finding finding, struct error *problem,
                                  const char *subject, const char *statement) {
    (void)statement;
    bool is_out = finding == PG_TABLE_REFUSED || finding == PG_TABLE_LEFT_OUT;
    add_problem(data, subject, is_out ? error_wrap(problem, "%s is left out", subject) : problem);
    return NULL;
}

static struct error *refuse_finding(void *data, enum pg_finding finding, struct error *problem,
                                    const char *subject, const char *statement) {
    struct pg_watch *watch = data;
    const struct pg_session *session = watch->session;
    watch->lacks_table |= finding == PG_TABLE_MISSING;
    /* Under settings that worked before, a table that has gone must not stop the others. */
    bool is_fatal = finding != PG_TABLE_WRITES_FAIL && finding != PG_TABLE_LEFT_OUT &&
                    session->source->tables &&
                    session->history.table_names != pg_digest_tables(session->source);
    return is_fatal ? problem : keep_finding(data, finding, problem, subject, statement);
}

/* Keeps a refusal as a standing problem. What failed only for a lock is tried again. */
static struct error *record_refusal(struct pg_watch *watch, struct error *refusal) {
    if (!refusal || refusal->kind == ERROR_CANCELED)
        return refusal;
    watch->must_publish |= refusal->retryable || pg_error_is(refusal, "55P03");
    add_problem(watch, NULL,
                pg_error_is(refusal, "25006") ? pg_error_fix(refusal, PG_STANDBY_FIX) : refusal);
    return NULL;
}

/* Brings the publication up to date. While the source runs, only tables that are unsafe to publish
 * are removed, so that a renamed table stays captured until the manifest is corrected. The same
 * holds at a start if a table in `tables` is missing, since it may have been renamed. */
static struct error *publish(struct pg_watch *watch, uint64_t position, bool running,
                             struct pg_plan *plan) {
    struct pg_session *session = watch->session;
    struct pg_source *source = session->source;
    TRY(pg_publication_plan(source, session->sql, running ? keep_finding : refuse_finding, watch,
                            plan));
    TRY(pg_history_check_publication(&session->history, source, plan->publication, position));
    if (running || watch->lacks_table)
        relations_free(&plan->removed);
    watch->must_publish = false;
    TRY(record_refusal(watch, pg_publication_withdraw(source, session->sql, plan)));
    struct error *error = pg_publication_apply(source, session->sql, plan);
    source->has_published |= source->owns_publication && plan->publication;
    session->history.publication = plan->publication;
    return running ? record_refusal(watch, error) : error;
}

static struct error *plan_and_publish(struct pg_watch *watch, uint64_t position, bool running) {
    struct pg_plan plan = {0};
    cJSON_Delete(watch->problems);
    watch->problems = cJSON_CreateArray();
    struct error *error = publish(watch, position, running, &plan);
    pg_plan_free(&plan);
    if (!error)
        report_problems(watch);
    return error;
}

struct error *pg_watch_publish(struct pg_watch *watch, uint64_t position) {
    struct pg_session *session = watch->session;
    session->has_new_settings =
        session->history.table_names != pg_digest_tables(session->source) ||
        session->history.publication_name != pg_digest(session->source->publication);
    watch->is_start = !position;
    TRY(pg_fingerprints_load(&session->fingerprints, session->capture->journal));
    pg_partitions_set(session->source->partitions, &session->fingerprints);
    TRY(pg_upgrade_tables(session));
    return plan_and_publish(watch, position, false);
}

/* Fails if a masked table was renamed to a name that `mask` lacks. The earlier catalog then stays
 * in use, and keeps the mask on that table. */
static struct error *guard_renamed(const struct pg_session *session, const struct pg_table *table) {
    const cJSON *mask = session->source->mask;
    const struct relation *was = journal_relation_by_id(session->capture->journal, table->oid);
    if (!was || !mask_names_table(mask, was) || mask_names_table(mask, table->relation))
        return NULL;
    return error_new(
        ERROR_INVALID,
        "the masked table %s was renamed to %s. Correct `mask` and `tables`, and reload", was->name,
        table->relation->name);
}

static struct error *announce_tables(struct pg_session *session) {
    struct relations tables = {0};
    for (size_t i = 0; i < session->catalog.count; i++) {
        struct relation *copy = relation_copy(session->catalog.tables[i].relation);
        relations_add(&tables, copy);
        relation_release(copy);
    }
    struct error *error = capture_tables(session->capture, &tables);
    relations_free(&tables);
    return error;
}

struct error *pg_watch_update(struct pg_watch *watch, struct pg_table *table) {
    TRY(guard_renamed(watch->session, table));
    pg_catalog_put(&watch->session->catalog, table);
    return announce_tables(watch->session);
}

static struct error *read_catalog(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    struct pg_catalog catalog = {0};
    struct error *error =
        pg_catalog_refresh(session->source, session->sql, &session->catalog, &catalog);
    for (size_t i = 0; !error && i < catalog.count; i++)
        error = guard_renamed(session, &catalog.tables[i]);
    pg_catalog_free(error ? &catalog : &session->catalog);
    TRY(error);
    session->catalog = catalog;
    watch->due = catalog.wal_end;
    watch->read_at = clock_monotonic_ms();
    watch->must_read = false;
    return announce_tables(session);
}

/* Takes the result's one value, and tells whether `*kept` was different. NULL equals nothing. */
static bool replace_text(char **kept, PGresult *result) {
    const char *text = pg_text(result, 0, 0);
    bool differs = !*kept || !text || strcmp(*kept, text) != 0;
    free(*kept);
    *kept = text_copy(text);
    PQclear(result);
    return differs;
}

/* `earlier` is the snapshot of the last look, or NULL. */
static struct error *compare_catalog(struct pg_watch *watch, const char *earlier) {
    struct pg_session *session = watch->session;
    PGresult *result;
    if (earlier) {
        TRY(pg_query_tables(session->sql, &result, "activity", &(struct relations){0}, earlier));
        if (!replace_text(&watch->activity, result))
            return NULL;
    }
    TRY(pg_query_tables(session->sql, &result, "signature", &session->catalog.relations, NULL));
    if (replace_text(&watch->signature, result))
        watch->must_publish = watch->must_read = true;
    return NULL;
}

static struct error *compare_snapshot(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    PGresult *result;
    TRY(pg_query(session->sql, &result, LIMIT_LOCK_WAITS "SELECT pg_current_snapshot()", NULL));
    char *earlier = text_copy(watch->snapshot);
    bool has_moved = replace_text(&watch->snapshot, result);
    int64_t began = clock_monotonic_ms();
    struct error *error = has_moved ? compare_catalog(watch, earlier) : NULL;
    free(earlier);
    if (error || !has_moved)
        return error;
    /* Migrations usually come several at a time, so there is no rest after a check that found
     * one. */
    int64_t cost = clock_monotonic_ms() - began;
    if (cost > CHEAP_CHECK_MS && !watch->must_publish)
        watch->rests_until = began + MIN(cost * REST_FACTOR, LONGEST_REST_MS);
    MAP_EACH (struct pg_fingerprint, fingerprint, &session->fingerprints.by_oid)
        watch->must_read |= pg_writers_have_ended(fingerprint, watch->snapshot);
    return pg_watch_slot(watch, &(struct pg_slot){0});
}

/* The stream has to pass `due`, the end of the WAL when the catalog was read. That may be a record
 * which nothing flushes for a long time. Any commit is flushed within FLUSH_DELAY_MS, so after that
 * long `due` is lowered to the flushed position. */
static struct error *check_flush(struct pg_watch *watch) {
    bool is_flushed = clock_monotonic_ms() > watch->read_at + FLUSH_DELAY_MS;
    struct pg_slot slot;
    TRY(pg_watch_slot(watch, &slot));
    if (is_flushed)
        watch->due = MIN(watch->due, slot.server_end);
    return NULL;
}

static struct error *look_for_changes(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    if (watch->due)
        TRY(check_flush(watch));
    if (clock_monotonic_ms() < watch->rests_until)
        return NULL;
    TRY(compare_snapshot(watch));
    if (watch->must_publish)
        TRY(plan_and_publish(watch, session->received, true));
    if (watch->awaited_xid && pg_snapshot_shows(watch->snapshot, watch->awaited_xid))
        watch->awaited_xid = 0;
    /* A catalog that the stream has yet to pass is not replaced by a newer one. Otherwise a stream
     * that lags would never pass any. */
    return watch->must_read && !watch->due && !watch->awaited_xid ? read_catalog(watch) : NULL;
}

struct error *pg_watch_look(struct pg_watch *watch, bool running) {
    TRY(pg_session_sql(watch->session));
    struct error *error = running ? look_for_changes(watch) : read_catalog(watch);
    if (error) {
        free(watch->snapshot);
        watch->snapshot = NULL;
    }
    return error;
}

void pg_watch_invalidate(struct pg_watch *watch, uint32_t xid) {
    watch->must_read = true;
    if (pg_snapshot_shows(watch->session->catalog.snapshot, xid))
        return;
    watch->due = 0;
    watch->awaited_xid = xid;
}

static bool needs_new_walsender(const struct pg_session *session) {
    return session->has_moved_parts && pg_keeps_stale_routes(session);
}

static struct error *settle(struct pg_session *session, uint64_t position, bool is_start) {
    TRY(pg_settle(session, position, is_start));
    /* The next walsender would route the earlier changes as this one did, if it decoded them again,
     * so it starts after them. */
    if (needs_new_walsender(session)) {
        session->history.comparable_from = position;
        session->history.commit = 0;
        pg_history_store(&session->history, session->capture->journal);
    }
    if (!is_start)
        TRY(journal_flush(session->capture->journal));
    pg_partitions_set(session->source->partitions, &session->fingerprints);
    return NULL;
}

struct error *pg_watch_begin(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    TRY(pg_query(session->sql, NULL, LIMIT_LOCK_WAITS, NULL));
    if (!watch->is_start)
        return NULL;
    watch->due = 0;
    return settle(session, session->resumed, true);
}

/* Until a handover, the stream is not that of the publication which the catalog describes. */
struct error *pg_watch_settle(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    if (!watch->due || session->received < MAX(watch->due, session->resumed) || session->handover)
        return NULL;
    watch->due = 0;
    TRY(settle(session, session->received, false));
    if (!needs_new_walsender(session))
        return NULL;
    return error_with_code(error_new(ERROR_UNAVAILABLE, "a partition was attached or detached"),
                           PG_STALE_ROUTES);
}

struct error *pg_watch_slot(struct pg_watch *watch, struct pg_slot *slot) {
    struct pg_session *session = watch->session;
    TRY(pg_session_sql(session));
    TRY(pg_slot_read(session->source, session->sql, slot));
    watch->slot = *slot;
    capture_backlog(session->capture, pg_distance(slot->restart, slot->server_end),
                    pg_distance(session->received, slot->server_end));
    return NULL;
}

void pg_watch_free(struct pg_watch *watch) {
    free(watch->snapshot);
    free(watch->activity);
    free(watch->signature);
    cJSON_Delete(watch->problems);
    buffer_free(&watch->known_problems);
}
