/* Sets up one attempt at capturing. Nothing in the database changes until the server is known to
 * continue the journal's history and the slot is known to be free. */
#include "modules/cdc/postgres/publication.h"
#include "modules/cdc/postgres/stream.h"
#include "runtime/log/log.h"

enum { CATALOG_SILENCE_MS = 30000 };

static struct error *connect_session(struct pg_session *session) {
    const struct pg_source *source = session->source;
    const struct interrupt *interrupt = session->capture->interrupt;
    TRY(pg_connect(source->config, PG_FOR_CAPTURE, interrupt, &session->sql));
    session->sql->silence_limit_ms = CATALOG_SILENCE_MS;
    TRY(pg_server_read(source, session->sql, &session->server));
    TRY(pg_connect(source->config, PG_FOR_REPLICATION, interrupt, &session->link));
    session->link->silence_limit_ms = CATALOG_SILENCE_MS;
    return NULL;
}

/* Each step may wait for other sessions, for any length of time. */
static struct error *create_objects(struct pg_session *session, struct pg_watch *watch,
                                    struct pg_slot *slot) {
    session->sql->silence_limit_ms = session->link->silence_limit_ms = 0;
    if (session->source->temporary)
        TRY(pg_publication_claim(session->source, session->link));
    capture_waiting(session->capture, "a lock on the tables to publish");
    TRY(pg_watch_publish(watch, session->resumed));
    capture_waiting(session->capture, PG_SLOT_WAITING);
    TRY(pg_slot_prepare(session->source, session->link, slot));
    capture_waiting(session->capture, "a lock on the published tables");
    TRY(pg_watch_look(watch, false));
    session->sql->silence_limit_ms = session->link->silence_limit_ms = CATALOG_SILENCE_MS;
    return NULL;
}

/* A table that turns up later is defined by its first change, which makes it an event. */
static struct error *define_first_tables(struct pg_session *session) {
    struct journal_writer *journal = session->capture->journal;
    for (size_t i = 0; i < session->catalog.count; i++) {
        const struct relation *table = session->catalog.tables[i].relation;
        if (journal_relation(journal, table->schema, table->table))
            continue;
        struct relation *defined;
        TRY(journal_define(journal, relation_copy(table), &defined));
        relation_release(defined);
    }
    return NULL;
}

/* A new journal starts where the slot is: that may be one which a crash left before this point. */
static struct error *start_journal(struct pg_session *session, const struct pg_slot *slot) {
    struct journal_writer *journal = session->capture->journal;
    if (journal_durable_position(journal))
        TRY(journal_gap(journal, "the connection was lost, and with it the temporary slot"));
    session->resumed = session->history.comparable_from = slot->confirmed;
    session->history.commit = 0;
    journal_advance(journal, slot->confirmed);
    return NULL;
}

static struct error *attempt(struct pg_session *session, struct pg_watch *watch) {
    const struct pg_source *source = session->source;
    struct journal_writer *journal = session->capture->journal;
    TRY(connect_session(session));
    TRY(pg_history_check_server(&session->history, session->link, session->resumed));
    struct pg_slot slot;
    TRY(pg_slot_await(source, session->sql, &slot));
    TRY(pg_history_check_slot(source, &slot, session->resumed));
    TRY(pg_slot_problem(source, &slot));

    struct error *error = create_objects(session, watch, &slot);
    capture_waiting(session->capture, NULL);
    TRY(error);
    if (!session->resumed)
        TRY(start_journal(session, &slot));
    if (session->history.comparable_from == session->resumed)
        TRY(define_first_tables(session));
    pg_history_store(&session->history, journal);
    TRY(journal_flush(journal));
    return pg_stream(session, watch);
}

static struct error *capture_once(struct pg_source *source, struct capture *capture,
                                  bool streaming) {
    struct pg_session session = {
        .source = source,
        .capture = capture,
        .streaming = streaming,
        .resumed = source->temporary ? 0 : journal_durable_position(capture->journal),
    };
    struct pg_watch watch = {.session = &session};
    pg_history_load(&session.history, capture->journal);
    struct error *error = attempt(&session, &watch);
    pg_watch_free(&watch);
    pg_catalog_free(&session.catalog);
    free(session.history.members);
    pg_close(session.link);
    pg_close(session.sql);
    return error;
}

struct error *pg_capture(void *self, struct capture *capture) {
    struct pg_source *source = self;
    struct error *error = capture_once(source, capture, config_flag(source->config, "streaming"));
    if (!error_has_code(error, PG_CANNOT_SPOOL))
        return error;
    log_info(source->id, "%s; going on without `streaming` until the next connection",
             error->message);
    error_free(error);
    TRY(journal_flush(capture->journal)); /* the next attempt starts from what is durable */
    return capture_once(source, capture, false);
}
