/* Sets up one attempt at capturing. Until the server is known to continue the journal's history and
 * the slot is known to be free, nothing in the database changes but the options of the source's own
 * publication. */
#include "pipeline/event/change.h"
#include "pipeline/event/table_change.h"
#include "pipeline/journal/writer_private.h"
#include "pipeline/postgres/dial.h"
#include "pipeline/postgres/publication.h"
#include "pipeline/postgres/stream.h"
#include "runtime/base/clock.h"
#include "runtime/log/log.h"

/* From Postgres 18, a missing publication is only a warning, and the change is left out. */
static void take_notice(void *data, const PGresult *notice) {
    struct pg_session *session = data;
    const char *origin = PQresultErrorField(notice, PG_DIAG_SOURCE_FUNCTION);
    session->lacks_publication |= origin && strcmp(origin, "LoadPublications") == 0;
}

static struct error *connect_for_catalog(struct pg_session *session) {
    TRY(pg_connect(session->source->config, PG_FOR_CAPTURE, session->capture->interrupt,
                   &session->sql));
    return pg_server_read(session->source, session->sql, &session->server);
}

static struct error *connect_session(struct pg_session *session) {
    struct pg_dial dial;
    pg_dial_start(&dial, session->source->config, session->capture->interrupt);
    TRY(pg_dial_finish(&dial, connect_for_catalog(session), &session->link));
    PQsetNoticeReceiver(session->link->raw, take_notice, session);
    return NULL;
}

/* A publication cannot send what was written before it was made. So after a change of the setting,
 * the former one serves until every transaction that is open now has ended. */
static struct error *choose_publication(struct pg_session *session) {
    PGresult *former = NULL;
    if (session->history.former_publication) {
        struct buffer sql = {0};
        buffer_printf(&sql, "SELECT pubname FROM pg_publication WHERE oid = %u",
                      session->history.former_publication);
        TRY(pg_run(session->sql, &former, &sql));
    }
    bool has_former = PQntuples(former) > 0;
    session->publication =
        text_copy(has_former ? pg_text(former, 0, 0) : session->source->publication);
    PQclear(former);
    if (has_former)
        return pg_slot_await_writers(session->link, &session->handover);
    session->history.former_publication = 0;
    return NULL;
}

static struct error *finish_handover(struct pg_session *session) {
    struct journal_writer *journal = session->capture->journal;
    session->history.former_publication = 0;
    session->history.comparable_from = session->handover;
    session->history.commit = 0;
    journal_advance(journal, session->handover);
    pg_history_store(&session->history, journal);
    TRY(journal_flush(journal));
    const struct pg_source *source = session->source;
    if (strcmp(session->publication, source->own_publication) != 0 ||
        strcmp(session->publication, source->publication) == 0)
        return NULL;
    return error_wrap(pg_publication_drop(session->sql, session->publication),
                      "the publication %s is no longer used, but cannot be dropped",
                      session->publication);
}

/* The slot may be behind commits that were captured under other settings. Those cannot be compared
 * with the journal, and the publication may be unable to send them again, so the slot is moved past
 * them. */
static struct error *skip_incomparable(struct pg_session *session, const struct pg_slot *slot) {
    if (!session->resumed || slot->confirmed >= session->history.comparable_from)
        return NULL;
    char position[POSITION_TEXT_SIZE];
    lsn_format(position, session->history.comparable_from);
    return pg_query(session->sql, NULL, "SELECT pg_replication_slot_advance($1, $2)",
                    PG_PARAMETERS(session->source->slot, position));
}

/* Each step may wait for other sessions, for any length of time. */
static struct error *create_objects(struct pg_session *session, struct pg_watch *watch,
                                    struct pg_slot *slot) {
    if (session->source->temporary)
        TRY(pg_publication_claim(session->source, session->link));
    capture_waiting(session->capture, "a lock on the tables to publish");
    TRY(pg_watch_publish(watch, session->resumed));
    capture_waiting(session->capture,
                    session->server.is_standby ? PG_STANDBY_SLOT_WAITING : PG_SLOT_WAITING);
    TRY(pg_slot_prepare(session->source, session->link, slot));
    TRY(skip_incomparable(session, slot));
    TRY(choose_publication(session));
    TRY(pg_watch_look(watch, false));
    return NULL;
}

/* A slot's earlier reader may have acknowledged changes that it never delivered, and no journal of
 * this host has them. This reports the possible loss in a made-up transaction. Real commits lie on
 * multiples of 8, so that one can have a position of its own. */
static struct error *report_former_reader(struct pg_session *session, const struct pg_slot *slot,
                                          const char *finding) {
    struct journal_writer *journal = session->capture->journal;
    char position[POSITION_TEXT_SIZE];
    char *reason =
        text_format("the slot %s %s, so changes before %s may be missing", session->source->slot,
                    finding, lsn_format(position, slot->confirmed).data);
    capture_warn(session->capture, "%s", reason);
    struct table_change change = {.rows = ROWS_UNKNOWN, .reason = slice_of(reason)};
    journal_begin(journal, &(struct transaction){.position = slot->confirmed - 1,
                                                 .time_us = clock_wall_us()});
    struct error *error = NULL;
    for (size_t i = 0; !error && i < session->catalog.count; i++) {
        struct relation *defined = NULL;
        error = journal_define(journal, relation_copy(session->catalog.tables[i].relation), &change,
                               &defined);
        relation_release(defined);
    }
    free(reason);
    return error ? error : journal_commit(journal, slot->confirmed);
}

/* A new journal starts where the slot is. The slot need not be new, since an earlier attempt may
 * have created it and then crashed. */
static struct error *start_journal(struct pg_session *session, const struct pg_slot *slot) {
    struct journal_writer *journal = session->capture->journal;
    if (session->source->temporary && journal_durable_position(journal))
        TRY(journal_gap(journal, "the connection was lost, and with it the temporary slot"));
    session->resumed = session->history.comparable_from = slot->confirmed;
    session->history.commit = 0;
    journal_advance(journal, slot->confirmed);
    return NULL;
}

/* pg_upgrade makes another cluster, where the publication's old options can make the application's
 * writes fail. Those must not wait until someone resets the source. */
static struct error *check_server(struct pg_session *session) {
    struct error *error = pg_history_check_server(&session->history, session->link,
                                                  session->server.is_standby, session->resumed);
    if (!error_has_code(error, "GAP"))
        return error;
    struct error *failure = pg_publication_restore_options(session->source, session->sql);
    if (failure)
        log_error(session->source->id, "%s", failure->message);
    error_free(failure);
    return error;
}

static struct error *attempt(struct pg_session *session, struct pg_watch *watch) {
    const struct pg_source *source = session->source;
    struct journal_writer *journal = session->capture->journal;
    TRY(connect_session(session));
    TRY(check_server(session));
    struct pg_slot slot;
    TRY(pg_slot_await(source, session->sql, &slot));
    TRY(pg_history_check_slot(source, &slot, session->resumed));
    TRY(pg_slot_problem(source, &slot));
    const char *finding = NULL;
    if (!session->resumed && slot.exists)
        TRY(pg_slot_find_reader(source, session->sql, &finding));

    struct error *error = create_objects(session, watch, &slot);
    capture_waiting(session->capture, NULL);
    if (session->server.is_standby && pg_error_is(error, "25006"))
        pg_error_fix(error, PG_STANDBY_FIX);
    TRY(error);
    if (finding)
        TRY(report_former_reader(session, &slot, finding));
    if (!session->resumed)
        TRY(start_journal(session, &slot));
    TRY(pg_watch_begin(watch));
    pg_history_store(&session->history, journal);
    TRY(journal_flush(journal));
    if (!source->temporary)
        pg_slot_mark_read(source, session->sql);
    error = pg_stream(session, watch, &slot);
    struct error *failure = error_has_code(error, PG_HANDED_OVER) ? finish_handover(session) : NULL;
    if (!failure)
        return error;
    error_free(error);
    return failure;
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
    session.watch = &watch;
    TRY(pg_history_load(&session.history, capture->journal));
    struct error *error = attempt(&session, &watch);
    pg_watch_free(&watch);
    pg_catalog_free(&session.catalog);
    pg_fingerprints_free(&session.fingerprints);
    free(session.history.members);
    free(session.publication);
    pg_close(session.link);
    pg_close(session.sql);
    return error;
}

struct error *pg_capture(void *self, struct capture *capture) {
    struct pg_source *source = self;
    for (bool streaming = config_flag(source->config, "streaming");;) {
        struct error *error = capture_once(source, capture, streaming);
        if (error_has_code(error, PG_CANNOT_SPOOL)) {
            log_info(source->id, "%s; going on without `streaming` until the next connection",
                     error->message);
            streaming = false;
        } else if (!error_has_code(error, PG_HANDED_OVER) &&
                   !error_has_code(error, PG_STALE_ROUTES) &&
                   !error_has_code(error, PG_CHANGE_OF_PACE)) {
            return error;
        }
        error_free(error);
        /* The next attempt starts from what is durable, and this one may have ended halfway
         * through a transaction. */
        TRY(journal_flush(capture->journal));
        TRY(journal_rewind(capture->journal));
    }
}
