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
    watch->lacks_table |= finding == PG_TABLE_MISSING;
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
    watch->has_new_settings =
        session->history.table_names != pg_digest_tables(session->source) ||
        session->history.publication_name != pg_digest(session->source->publication);
    struct pg_plan plan = {0};
    struct error *error =
        pg_publication_plan(session->source, session->sql, refuse_finding, watch, &plan);
    if (watch->lacks_table) /* it may be one of these, renamed */
        relations_free(&plan.removed);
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

/* The fields of queries/members.sql. */
enum { NEWS_TEXT, NEWS_SCHEMA, NEWS_TABLE, NEWS_OID, NEWS_FATE };

/* What one look at the server saw. */
struct sight {
    struct pg_catalog catalog;
    struct pg_slot slot;
    PGresult *news;
    bool is_torn; /* a table was renamed or dropped between the catalog and the news */
};

static void sight_free(struct sight *sight) {
    pg_catalog_free(&sight->catalog);
    PQclear(sight->news);
    *sight = (struct sight){0};
}

static struct relation *table_in_news(const PGresult *news, int row) {
    struct relation *table =
        relation_create(pg_text(news, row, NEWS_SCHEMA), pg_text(news, row, NEWS_TABLE));
    table->id = (uint32_t)pg_integer(news, row, NEWS_OID);
    return table;
}

static struct error *guard_renamed(const cJSON *mask, const struct relation *was,
                                   const struct pg_table *now) {
    if (!now || !mask_names_table(mask, was) || mask_names_table(mask, now->relation))
        return NULL;
    return error_new(
        ERROR_INVALID,
        "the masked table %s was renamed to %s. Correct `mask` and `tables`, and reload", was->name,
        now->relation->name);
}

/* A table that the news has lost must not be in the catalog by that name; a new one must. */
static struct error *vet_news(const cJSON *mask, struct sight *sight, int row) {
    if (!pg_text(sight->news, row, NEWS_FATE))
        return NULL;
    struct relation *table = table_in_news(sight->news, row);
    const struct pg_table *now = pg_catalog_find(&sight->catalog, table->id);
    bool is_lost = pg_text(sight->news, row, NEWS_TEXT) != NULL;
    const struct relation *named =
        relations_find(&sight->catalog.relations, table->schema, table->table);
    sight->is_torn |= is_lost == (now && now->relation == named);
    struct error *error = is_lost ? guard_renamed(mask, table, now) : NULL;
    relation_release(table);
    return error;
}

static struct error *take_sight(struct pg_watch *watch, struct sight *sight) {
    struct pg_session *session = watch->session;
    TRY(pg_catalog_read(session->source, session->sql, &sight->catalog));
    TRY(pg_watch_slot(watch, &sight->slot));
    TRY(pg_query_tables(session->sql, &sight->news, "members", &sight->catalog.relations,
                        watch->members ? watch->members : session->history.members));
    for (int row = 1; row < PQntuples(sight->news); row++)
        TRY(vet_news(session->source->mask, sight, row));
    return NULL;
}

static struct error *take_whole_sight(struct pg_watch *watch, struct sight *sight) {
    enum { MOST_TRIES = 10 };
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        sight_free(sight);
        TRY(take_sight(watch, sight));
        if (!sight->is_torn)
            return NULL;
    }
    return error_new(ERROR_UNAVAILABLE, "captured tables keep being renamed or dropped");
}

/* Notes a table that is captured once more, unless the settings asked for that. A publication of
 * all tables, or of a schema, has sent its rows from the start. */
static struct error *note_return(struct pg_watch *watch, const struct relation *table,
                                 bool is_successor, struct buffer *returned) {
    struct pg_session *session = watch->session;
    bool was_captured = is_successor;
    if (!is_successor && !watch->has_new_settings)
        TRY(journal_has_known(session->capture->journal, table->schema, table->table,
                              &was_captured));
    if (!was_captured || !session->resumed)
        return NULL;
    struct relations listed = {0};
    struct error *error = pg_publication_list(session->source, session->sql, &listed);
    if (pg_lists_oid(&listed, table->id))
        buffer_printf(returned, "%s%s", returned->size ? ", " : "", table->name);
    relations_free(&listed);
    return error;
}

static struct error *take_news(struct pg_watch *watch, const PGresult *news, int row,
                               struct buffer *returned) {
    const char *text = pg_text(news, row, NEWS_TEXT), *fate = pg_text(news, row, NEWS_FATE);
    if (text)
        capture_warn(watch->session->capture, "%s", text);
    if (!fate)
        return NULL;
    struct relation *table = table_in_news(news, row);
    struct error *error =
        text ? NULL : note_return(watch, table, strcmp(fate, "successor") == 0, returned);
    if (strcmp(fate, "gone") == 0)
        relations_add(&watch->gone, table);
    relation_release(table);
    return error;
}

static void record_members(struct pg_watch *watch) {
    struct pg_session *session = watch->session;
    free(session->history.members);
    session->history.members = text_copy(watch->members);
    pg_history_store(&session->history, session->capture->journal);
}

/* The gap goes in at once, ahead of any backlog: a snapshot taken from now on is complete. */
static struct error *put_gap(struct pg_watch *watch, const char *tables) {
    struct journal_writer *journal = watch->session->capture->journal;
    char *reason = text_format("%s was created again or left the publication for a time, and no "
                               "event tells of what happened to its rows meanwhile",
                               tables);
    record_members(watch);
    struct error *error = journal_gap(journal, reason);
    free(reason);
    return error ? error : journal_flush(journal);
}

static struct error *compare_members(struct pg_watch *watch, const struct sight *sight) {
    struct pg_session *session = watch->session;
    const PGresult *news = sight->news;
    struct buffer returned = {0};
    struct error *error = NULL;
    for (int row = 1; !error && row < PQntuples(news); row++)
        error = take_news(watch, news, row, &returned);
    if (!error) {
        free(watch->members);
        watch->members = text_copy(pg_text(news, 0, NEWS_TEXT));
        if (returned.size)
            error = put_gap(watch, buffer_text(&returned));
    }
    buffer_free(&returned);
    TRY(error);
    if (watch->has_new_settings) /* the two are stored together */
        record_members(watch);
    watch->has_new_settings = false;
    if (watch->gone.count)
        watch->due = sight->slot.server_end;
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
    struct sight sight = {0};
    struct error *error = take_whole_sight(watch, &sight);
    /* Until the new catalog is vetted, the old one keeps the mask on a table that was renamed. */
    if (!error) {
        pg_catalog_free(&session->catalog);
        session->catalog = sight.catalog;
        sight.catalog = (struct pg_catalog){0};
        error = compare_members(watch, &sight);
    }
    sight_free(&sight);
    TRY(error);
    return announce_tables(session);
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
            TRY(journal_undefine(journal, table->schema, table->table, NULL));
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
    record_members(watch);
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
