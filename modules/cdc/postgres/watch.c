#include "modules/cdc/postgres/watch.h"

#include "modules/cdc/event/mask.h"
#include "modules/cdc/postgres/publication.h"
#include "runtime/base/clock.h"

static void warn_once(struct pg_watch *watch, struct error *problem) {
    if (!strstr(buffer_text(&watch->warned), problem->message)) {
        buffer_put_text(&watch->warned, problem->message);
        capture_warn(watch->session->capture, "%s", problem->message);
    }
    error_free(problem);
}

static struct error *warn_of_finding(void *data, enum pg_finding finding, struct error *problem,
                                     const char *subject, const char *statement) {
    (void)statement;
    warn_once(data, finding == PG_TABLE_REFUSED ? error_wrap(problem, "%s is left out", subject)
                                                : problem);
    return NULL;
}

static struct error *refuse_finding(void *data, enum pg_finding finding, struct error *problem,
                                    const char *subject, const char *statement) {
    struct pg_watch *watch = data;
    const struct pg_session *session = watch->session;
    /* Under settings that worked before, a table that has gone must not stop the others. */
    bool is_fatal = finding != PG_TABLE_ENDANGERED && session->source->tables &&
                    session->history.table_names != pg_digest_tables(session->source);
    return is_fatal ? problem : warn_of_finding(data, finding, problem, subject, statement);
}

static struct error *publish(struct pg_watch *watch, struct pg_plan *plan) {
    struct pg_session *session = watch->session;
    TRY(pg_publication_apply(session->source, session->sql, plan));
    session->source->has_published = session->source->owns_publication;
    for (size_t i = 0; session->resumed && i < plan->added.count; i++)
        capture_warn(session->capture,
                     "%s is captured from now on; no event tells of the rows that it already has",
                     plan->added.items[i]->name);
    return NULL;
}

struct error *pg_watch_publish(struct pg_watch *watch, uint64_t position) {
    struct pg_session *session = watch->session;
    struct pg_plan plan = {0};
    struct error *error =
        pg_publication_plan(session->source, session->sql, refuse_finding, watch, &plan);
    if (!error)
        error = pg_history_check_publication(&session->history, session->source, plan.publication,
                                             position);
    if (!error)
        error = publish(watch, &plan);
    session->history.publication = plan.publication;
    pg_plan_free(&plan);
    return error;
}

/* It removes nothing: a renamed table stays captured until the manifest has been corrected. */
static struct error *republish(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    struct pg_plan plan = {0};
    struct error *error =
        pg_publication_plan(session->source, session->sql, warn_of_finding, watch, &plan);
    if (!error)
        error = pg_history_check_publication(&session->history, session->source, plan.publication,
                                             session->received);
    relations_free(&plan.removed);
    struct error *refusal = error ? NULL : publish(watch, &plan);
    if (refusal)
        warn_once(watch, refusal);
    pg_plan_free(&plan);
    return error;
}

static struct error *compare_members(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    PGresult *news;
    TRY(pg_query_tables(session->sql, &news, "members", &session->catalog.relations,
                        watch->members ? watch->members : session->history.members));
    free(watch->members);
    watch->members = text_copy(pg_text(news, 0, 0));
    for (int row = 1; row < PQntuples(news); row++) {
        capture_warn(session->capture, "%s", pg_text(news, row, 0));
        if (!pg_text(news, row, 1))
            continue;
        struct relation *table = relation_create(pg_text(news, row, 1), pg_text(news, row, 2));
        relations_add(&watch->gone, table);
        relation_release(table);
    }
    PQclear(news);
    struct pg_slot slot;
    TRY(pg_watch_slot(watch, &slot));
    if (watch->gone.count)
        watch->due = slot.server_end;
    else if (strcmp(watch->members, session->history.members) != 0)
        watch->due = 1;
    return NULL;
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

struct error *pg_watch_look(struct pg_watch *watch, bool running) {
    struct pg_session *session = watch->session;
    TRY(pg_session_sql(session));
    if (running) {
        /* The stream must not wait for another session's lock. */
        TRY(pg_query(session->sql, NULL, "SET lock_timeout = '500ms'", NULL));
        TRY(republish(watch));
    }
    struct pg_catalog fresh = {0};
    struct error *error = pg_catalog_read(session->source, session->sql, &fresh);
    pg_catalog_free(error ? &fresh : &session->catalog);
    TRY(error);
    session->catalog = fresh;
    TRY(announce_tables(session));
    return compare_members(watch);
}

/* The transaction is made up. Commits lie on multiples of 8, so its position is no other's. */
static struct error *undefine_gone(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    struct journal_writer *journal = session->capture->journal;
    journal_begin(journal, &(struct transaction){.position = session->received - 1,
                                                 .time_us = clock_wall_us()});
    for (size_t i = 0; i < watch->gone.count; i++) {
        const struct relation *table = watch->gone.items[i];
        /* The journal guards a mask by comparing a table with what it was. */
        if (!mask_names_table(session->source->mask, table) &&
            !relations_find(&session->catalog.relations, table->schema, table->table))
            TRY(journal_undefine(journal, table->schema, table->table));
    }
    relations_free(&watch->gone);
    return journal_commit(journal, session->received);
}

struct error *pg_watch_settle(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    if (!watch->due || session->received < watch->due || session->received < session->resumed)
        return NULL;
    watch->due = 0;
    if (watch->gone.count)
        TRY(undefine_gone(watch));
    free(session->history.members);
    session->history.members = text_copy(watch->members);
    pg_history_store(&session->history, session->capture->journal);
    return journal_flush(session->capture->journal);
}

static uint64_t distance(uint64_t from, uint64_t to) {
    return from && to > from ? to - from : 0;
}

struct error *pg_watch_slot(struct pg_watch *watch, struct pg_slot *slot) {
    struct pg_session *session = watch->session;
    TRY(pg_session_sql(session));
    TRY(pg_slot_read(session->source, session->sql, slot));
    capture_backlog(session->capture, distance(slot->restart, slot->server_end),
                    distance(session->received, slot->server_end));
    return NULL;
}

void pg_watch_free(struct pg_watch *watch) {
    free(watch->members);
    relations_free(&watch->gone);
    buffer_free(&watch->warned);
}
