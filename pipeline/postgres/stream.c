#include "pipeline/postgres/stream.h"

#include <sys/param.h>

#include "pipeline/event/change.h"
#include "pipeline/postgres/changes.h"
#include "pipeline/postgres/copy.h"
#include "pipeline/postgres/spool.h"
#include "pipeline/postgres/standby.h"
#include "pipeline/postgres/visibility.h"
#include "pipeline/postgres/windows.h"
#include "runtime/base/clock.h"
#include "runtime/base/fault.h"
#include "runtime/log/log.h"

enum {
    ACKNOWLEDGE_MS = 100, /* the least time between acknowledgements of new positions */
    POSITION_MS = 250,    /* the same for syncs that store nothing but a position or the history */
    BACKLOG_MS = 2000,    /* between measurements of the backlog, while the stream moves */
    BUSY_FLUSH_MS = 5,    /* how long a commit waits if the socket never runs dry */
    BEHIND_US = 100000,   /* a commit that is sent this late shows that more are waiting */
    BEHIND_FLUSH_MS = 50, /* how long a commit then waits for others to share its sync */
    BEHIND_BACKLOG_MS = 250,
    ADVANCE_MS = 2000, /* between acknowledgements during windows, where each costs a pass of WAL */
    /* How much WAL must be waiting for windows to be used: at the start, and once the source is
     * streaming. The second is larger because leaving a stream takes a reconnection. */
    START_BACKLOG = 8 << 20,
    SWITCH_BACKLOG = 32 << 20,
    LEAST_SILENCE_MS = 3000,
    MOST_SILENCE_MS = 30000,
    REPLAY_BATCH = 1024,
};

/* Times are monotonic milliseconds. */
struct stream {
    struct pg_session *session;
    struct pg_watch *watch;
    struct journal_writer *journal;
    struct pg_changes changes;
    struct pg_windows *windows; /* NULL once the link streams */
    bool is_behind;
    bool is_bloated; /* a message had PG_BLOATING_BYTES */
    struct list spools;
    struct pg_spool *spool; /* between a stream's start and stop */
    uint64_t replayed;

    int64_t status_ms; /* these three are periods */
    int64_t look_ms;
    int64_t silence_ms;

    uint64_t acknowledged;
    uint64_t measured;        /* the acknowledged position when the backlog was last measured */
    uint64_t noted;           /* the history's commit, as last given to the journal */
    uint64_t standby_flushed; /* see follow_standbys */
    int64_t standbys_read_at;
    bool reply_wanted;
    int failed_probes; /* see pg_backend_probe */
    int64_t now, heard_at, flushed_at, noted_at, status_at, measured_at, looked_at;
    int64_t unflushed_since; /* 0 while no committed event waits */
    int64_t wake_at;         /* when periodic work is due */
};

/* With `*` in synchronous_standby_names, Postgres may pick the source over a real standby, and the
 * application's commits would stop whenever the source does. It passes over a client whose last
 * report has no flushed position, so one such report follows each acknowledgement. */
static bool declines_to_be_standby(const struct pg_server *server) {
    return server->any_standby_counts && !server->names_source;
}

/* While commits are being sent again, the slot stays behind those that are yet to be compared. */
static uint64_t stored_position(const struct stream *stream) {
    return MIN(journal_durable_position(stream->journal), stream->session->received);
}

static uint64_t safe_position(const struct stream *stream) {
    if (!declines_to_be_standby(&stream->session->server))
        return stored_position(stream);
    return MIN(stored_position(stream), MAX(stream->standby_flushed, stream->acknowledged));
}

static bool put_status(const struct pg_session *session, uint64_t position, bool wants_reply) {
    struct buffer status = {0};
    pgoutput_put_status(&status, session->received, position, clock_wall_us(), wants_reply);
    bool queued = PQputCopyData(session->link->raw, status.data, (int)status.size) >= 0;
    buffer_free(&status);
    return queued;
}

static struct error *report_status(struct stream *stream, uint64_t position, bool wants_reply) {
    struct pg_connection *link = stream->session->link;
    const struct pg_session *session = stream->session;
    if (!put_status(session, position, wants_reply) ||
        (declines_to_be_standby(&session->server) && !put_status(session, 0, false)) ||
        PQflush(link->raw) < 0)
        return pg_error(link, NULL);
    return NULL;
}

static struct error *acknowledge(struct stream *stream, uint64_t position, bool wants_reply) {
    if (stream->windows &&
        (position <= stream->acknowledged || !pg_windows_can_acknowledge(stream->windows))) {
        stream->status_at = stream->now;
        return NULL;
    }
    if (FAULT(postgres_before_ack))
        return error_new(ERROR_UNAVAILABLE, "fault before an acknowledgement");
    TRY(stream->windows ? pg_windows_acknowledge(stream->windows, position)
                        : report_status(stream, position, wants_reply));
    stream->acknowledged = position;
    stream->status_at = stream->now;
    stream->reply_wanted = false;
    return FAULT(postgres_after_ack)
               ? error_new(ERROR_UNAVAILABLE, "fault after an acknowledgement")
               : NULL;
}

static struct error *flush(struct stream *stream, bool with_history, bool waits) {
    struct pg_session *session = stream->session;
    if (FAULT(postgres_ack_before_sync))
        TRY(acknowledge(stream, session->received, false));
    if (with_history && stream->noted != session->history.commit) {
        pg_history_store(&session->history, stream->journal);
        stream->noted = session->history.commit;
        stream->noted_at = stream->now;
    }
    stream->flushed_at = stream->now;
    stream->unflushed_since = 0;
    return waits ? journal_flush(stream->journal) : journal_start_flush(stream->journal);
}

/* Whether `time` has come. If it has not, this also makes sure that the stream wakes up by then. */
static bool is_due(struct stream *stream, int64_t time) {
    if (time > stream->now)
        stream->wake_at = MIN(stream->wake_at, time);
    return time <= stream->now;
}

static bool flush_is_due(struct stream *stream, bool dry) {
    const struct pg_session *session = stream->session;
    if (journal_has_unflushed(stream->journal)) {
        if (!stream->unflushed_since)
            stream->unflushed_since = stream->now;
        int group_ms = stream->is_behind ? BEHIND_FLUSH_MS : dry ? 0 : BUSY_FLUSH_MS;
        return is_due(stream, stream->unflushed_since + group_ms);
    }
    stream->unflushed_since = 0;
    if (session->received <= journal_durable_position(stream->journal) &&
        stream->noted == session->history.commit)
        return false;
    /* As a synchronous standby, the source holds up every commit until it has stored its end. */
    int64_t period = session->server.any_standby_counts ? 0 : MIN(POSITION_MS, stream->status_ms);
    if (!session->server.names_source)
        period = MAX(period, journal_position_delay_ms(stream->journal, session->received));
    return is_due(stream, stream->flushed_at + period);
}

/* At the moment of each acknowledgement, Postgres does count the source as a standby, and could
 * release a commit that no real standby has. So the source acknowledges nothing beyond what the
 * most advanced real standby has flushed, which this reads. */
static struct error *follow_standbys(struct stream *stream) {
    struct pg_session *session = stream->session;
    if (!declines_to_be_standby(&session->server) ||
        stored_position(stream) <= stream->acknowledged ||
        !is_due(stream, stream->standbys_read_at + ACKNOWLEDGE_MS))
        return NULL;
    stream->standbys_read_at = stream->now;
    is_due(stream, stream->now + ACKNOWLEDGE_MS);
    TRY(pg_session_sql(session));
    return pg_standby_read_flushed(session->sql, &stream->standby_flushed);
}

static struct error *store_and_acknowledge(struct stream *stream, bool dry) {
    if (stream->reply_wanted || flush_is_due(stream, dry)) {
        bool has_events = journal_has_unflushed(stream->journal);
        TRY(flush(stream, stream->now >= stream->noted_at + POSITION_MS || !has_events,
                  stream->reply_wanted || !has_events || !stream->is_behind));
        flush_is_due(stream, dry);
    }
    TRY(follow_standbys(stream));
    uint64_t position = safe_position(stream);
    int64_t period = stream->status_ms;
    if (stream->windows)
        period = MIN(period, ADVANCE_MS);
    else if (position > stream->acknowledged)
        period = stream->session->server.any_standby_counts ? 0 : MIN(period, ACKNOWLEDGE_MS);
    if (stream->reply_wanted || is_due(stream, stream->status_at + period))
        TRY(acknowledge(stream, position, stream->now >= stream->heard_at + stream->status_ms));
    is_due(stream, stream->status_at + stream->status_ms);
    return NULL;
}

/* A walsender can be silent because it is busy. One that is not answers a request at once. */
static struct error *probe_silent_link(struct stream *stream) {
    TRY(acknowledge(stream, safe_position(stream), true));
    TRY(pg_backend_probe(stream->session->link,
                         stream->windows ? PG_AWAITS_RESULT : PG_AWAITS_KEEPALIVE, POLLIN,
                         &stream->failed_probes));
    stream->now = stream->heard_at = clock_monotonic_ms();
    is_due(stream, stream->heard_at + stream->silence_ms);
    return NULL;
}

/* The stream goes on even if the catalog cannot be read for now. */
static struct error *ignore_transient(const struct stream *stream, struct error *error) {
    if (!error || !(error->retryable || error_detail(error, "sqlstate")))
        return error;
    log_warn(stream->session->source->id, "cannot check the catalog for now: %s", error->message);
    error_free(error);
    return NULL;
}

static struct error *watch_server(struct stream *stream) {
    if (!stream->changes.in_transaction) {
        if (is_due(stream, stream->looked_at + stream->look_ms)) {
            TRY(ignore_transient(stream, pg_watch_look(stream->watch, true)));
            stream->looked_at = clock_monotonic_ms();
            is_due(stream, stream->looked_at + stream->look_ms);
        }
        TRY(pg_watch_settle(stream->watch));
    }
    if (stream->measured == stream->acknowledged ||
        !is_due(stream, stream->measured_at + (stream->is_behind ? BEHIND_BACKLOG_MS : BACKLOG_MS)))
        return NULL;
    struct pg_slot slot;
    stream->measured = stream->acknowledged;
    stream->measured_at = stream->now;
    struct pg_session *session = stream->session;
    struct error *error = pg_watch_slot(stream->watch, &slot);
    if (!error) /* a reload may have changed synchronous_standby_names */
        error = pg_server_read(session->source, session->sql, &session->server);
    return ignore_transient(stream, error);
}

/* Everything that is done by the clock. */
static struct error *do_periodic_work(struct stream *stream, bool dry) {
    if (interrupt_raised(stream->session->capture->interrupt))
        return error_new(ERROR_CANCELED, "canceled");
    stream->now = clock_monotonic_ms();
    stream->wake_at = INT64_MAX;
    if (!dry)
        stream->heard_at = stream->now;
    else if (is_due(stream, stream->heard_at + stream->silence_ms))
        TRY(probe_silent_link(stream));
    TRY(store_and_acknowledge(stream, dry));
    if (!journal_has_unflushed(stream->journal))
        capture_reached(stream->session->capture, stream->session->received);
    return watch_server(stream);
}

static struct error *replay_message(void *data, const struct pgoutput_message *message,
                                    uint64_t lsn) {
    struct stream *stream = data;
    if (++stream->replayed % REPLAY_BATCH == 0)
        TRY(do_periodic_work(stream, false));
    return pg_changes_apply(&stream->changes, message, lsn);
}

static struct error *commit_spool(struct stream *stream, struct pg_spool *spool,
                                  struct pgoutput_message commit) {
    commit.kind = PGOUTPUT_BEGIN;
    TRY(pg_changes_apply(&stream->changes, &commit, 0));
    TRY(pg_spool_replay(spool, replay_message, stream));
    pg_spool_destroy(spool);
    commit.kind = PGOUTPUT_COMMIT;
    return pg_changes_apply(&stream->changes, &commit, 0);
}

static struct error *route_message(struct stream *stream, const struct pgoutput_message *message,
                                   uint64_t lsn) {
    if (stream->spool && message->kind != PGOUTPUT_STREAM_STOP)
        return pg_spool_write(stream->spool, stream->session, message, lsn);
    struct pg_spool *spool = message->xid ? pg_spool_find(&stream->spools, message->xid) : NULL;
    switch (message->kind) {
    case PGOUTPUT_STREAM_START:
        stream->spool = spool;
        return spool ? NULL : pg_spool_create(&stream->spools, message->xid, &stream->spool);
    case PGOUTPUT_STREAM_STOP:
        stream->spool = NULL;
        return NULL;
    case PGOUTPUT_STREAM_COMMIT:
        return spool ? commit_spool(stream, spool, *message) : pg_malformed();
    case PGOUTPUT_STREAM_ABORT:
        if (spool && message->aborted_xid != message->xid)
            return pg_spool_roll_back(spool, message->aborted_xid);
        if (spool)
            pg_spool_destroy(spool);
        return NULL;
    default:
        return pg_changes_apply(&stream->changes, message, lsn);
    }
}

/* The buffers that a huge message has grown are freed only by a new connection, so the source
 * reconnects. It does so after a commit that is new to the journal, so that it always makes
 * progress. It then streams, because with windows the server would have to build the same one
 * again. */
static struct error *leave_if_bloated(struct stream *stream, const struct pgoutput_message *last) {
    struct pg_source *source = stream->session->source;
    bool has_committed = last->kind == PGOUTPUT_COMMIT || last->kind == PGOUTPUT_STREAM_COMMIT;
    if (!stream->is_bloated || !has_committed || stream->changes.is_repeat ||
        !list_empty(&stream->spools) || source->temporary)
        return NULL;
    source->no_windows_until_position =
        MAX(source->no_windows_until_position, stream->watch->slot.server_end);
    return pg_change_of_pace();
}

static struct error *take_message(void *data, struct slice bytes, uint64_t lsn) {
    struct stream *stream = data;
    struct pgoutput_message message;
    if (!pgoutput_parse(bytes, stream->spool != NULL, &message))
        return pg_malformed();
    if (message.kind == PGOUTPUT_BEGIN || message.kind == PGOUTPUT_STREAM_COMMIT)
        pg_visibility_note(stream->session->source, message.xid, message.commit_lsn);
    stream->is_bloated |= bytes.size >= PG_BLOATING_BYTES;
    TRY(route_message(stream, &message, lsn));
    return leave_if_bloated(stream, &message);
}

static struct error *take_frame(struct stream *stream, struct slice bytes) {
    struct pgoutput_frame frame;
    if (!pgoutput_parse_frame(bytes, &frame))
        return pg_malformed();
    if (frame.kind == PGOUTPUT_KEEPALIVE) {
        stream->is_behind = false;
        stream->reply_wanted |= frame.wants_reply;
        return pg_changes_advance(&stream->changes, frame.lsn);
    }
    TRY(take_message(stream, frame.data, frame.lsn));
    /* A transaction in progress has no commit time, and is large. */
    stream->is_behind =
        stream->spool || frame.sent_us - stream->changes.transaction.time_us > BEHIND_US;
    const struct pg_session *session = stream->session;
    if (stream->changes.in_transaction || stream->spool ||
        !pg_windows_would_pay(session, &stream->watch->slot, session->received, SWITCH_BACKLOG))
        return NULL;
    return FAULT(postgres_stream_left) ? error_new(ERROR_UNAVAILABLE, "fault on leaving the stream")
                                       : pg_change_of_pace();
}

static struct error *explain_end(struct stream *stream) {
    struct pg_session *session = stream->session;
    session->link->silence_limit_ms = LEAST_SILENCE_MS;
    PGresult *result;
    struct error *error = pg_next_result(session->link, &result);
    PQclear(result);
    if (pg_error_is(error, "42704")) {
        error_free(error);
        return capture_gap("the publication %s did not exist when the next change was made, so "
                           "Postgres cannot send it",
                           session->publication);
    }
    return error ? error : error_new(ERROR_UNAVAILABLE, "Postgres is shutting down");
}

/* Takes what has arrived. `*dry` says that no whole message had. */
static struct error *read_link(struct stream *stream, bool *dry) {
    struct pg_connection *link = stream->session->link;
    bool is_open = pg_consume(link);
    char *bytes;
    int size;
    for (*dry = true; (size = PQgetCopyData(link->raw, &bytes, 1)) > 0; *dry = false) {
        struct error *error = take_frame(stream, (struct slice){bytes, (size_t)size});
        PQfreemem(bytes);
        TRY(error);
    }
    if (is_open && size == 0)
        return NULL;
    TRY(flush(stream, true, true));
    return size == -1 ? explain_end(stream) : pg_error(link, NULL);
}

/* With a `position` of 0, the stream starts where the slot is. */
static struct error *start_replication(struct pg_session *session, uint64_t position) {
    char text[POSITION_TEXT_SIZE];
    struct buffer name = {0}, sql = {0};
    pg_put_identifier(&name, session->publication);
    buffer_printf(&sql, "START_REPLICATION SLOT \"%s\" LOGICAL %s (messages 'on', proto_version %s",
                  session->source->slot, lsn_format(text, position).data,
                  session->streaming ? "'2', streaming 'on'" : "'1'");
    buffer_put_text(&sql, ", publication_names '");
    for (const char *at = buffer_text(&name); *at; at++)
        buffer_put(&sql, *at == '\'' ? "''" : at, *at == '\'' ? 2 : 1);
    buffer_put_text(&sql, "')");
    buffer_free(&name);
    return pg_run(session->link, NULL, &sql);
}

/* The stream goes on where the windows ended. Nothing held the slot meanwhile, and Postgres would
 * silently start later if another client had moved it further. */
static struct error *leave_windows(struct stream *stream) {
    struct pg_session *session = stream->session;
    TRY(flush(stream, true, true));
    TRY(pg_windows_close(stream->windows));
    pg_windows_free(stream->windows);
    stream->windows = NULL;
    if (FAULT(postgres_windows_closed))
        return error_new(ERROR_UNAVAILABLE, "fault after the last window");
    TRY(start_replication(session, session->received));
    struct pg_slot slot;
    TRY(pg_watch_slot(stream->watch, &slot));
    TRY(pg_history_check_slot(session->source, &slot, journal_durable_position(stream->journal)));
    stream->reply_wanted = true;
    return NULL;
}

static struct error *read_windows(struct stream *stream, bool *dry) {
    struct pg_window_progress progress;
    TRY(pg_windows_read(stream->windows, take_message, stream, &progress));
    *dry = progress.is_dry;
    if (progress.reached)
        TRY(pg_changes_advance(&stream->changes, progress.reached));
    return progress.has_ended ? leave_windows(stream) : NULL;
}

static struct error *run(struct stream *stream) {
    const struct interrupt *interrupt = stream->session->capture->interrupt;
    int socket = PQsocket(stream->session->link->raw);
    for (;;) {
        bool dry = false, ready;
        TRY(stream->windows ? read_windows(stream, &dry) : read_link(stream, &dry));
        TRY(do_periodic_work(stream, dry));
        if (!dry) {
            stream->failed_probes = 0;
            continue;
        }
        int64_t wait_ms = stream->wake_at - clock_monotonic_ms();
        TRY(interrupt_wait(interrupt, socket, POLLIN, wait_ms > 0 ? (int)wait_ms : 0, &ready));
        if (ready)
            stream->heard_at = clock_monotonic_ms();
    }
}

/* Reading starts where the slot is, so that commits which the journal has are sent again and
 * compared. The slot is checked once more now that no one else can change that start. */
static struct error *start(struct stream *stream, struct pg_slot *slot) {
    struct pg_session *session = stream->session;
    struct pg_source *source = session->source;
    if (pg_windows_would_pay(session, slot, slot->confirmed, START_BACKLOG)) {
        TRY(pg_windows_open(session, slot, &stream->windows));
        stream->is_behind = true;
        stream->status_at = clock_monotonic_ms();
        capture_backlog(session->capture, pg_distance(slot->restart, slot->server_end),
                        pg_distance(slot->confirmed, slot->server_end));
    } else {
        TRY(start_replication(session, 0));
        TRY(pg_watch_slot(stream->watch, slot));
    }
    TRY(pg_history_check_slot(source, slot, session->resumed));
    stream->acknowledged = stream->measured = session->received = slot->confirmed;
    if (session->history.commit >= slot->confirmed)
        stream->changes.awaited = session->history.commit;
    session->sql->silence_limit_ms = (int)stream->silence_ms;
    pg_visibility_forget(source);
    capture_running(session->capture);
    return NULL;
}

static bool leaves_journal_sound(const struct error *ending) {
    return ending->kind == ERROR_CANCELED || error_has_code(ending, PG_CANNOT_SPOOL) ||
           error_has_code(ending, PG_CHANGE_OF_PACE) || error_has_code(ending, "MASK_CHANGED");
}

/* A failure here loses nothing: the next start resumes from what is durable. During windows an
 * acknowledgement is a statement, which the interrupt that stops the source would cancel. */
static void finish(struct stream *stream) {
    struct pg_connection *sql = stream->session->sql;
    sql->interrupt = NULL;
    sql->silence_limit_ms = LEAST_SILENCE_MS;
    struct error *error = flush(stream, true, true);
    if (!error && (!stream->windows || pg_alive(sql)))
        error = acknowledge(stream, safe_position(stream), false);
    error_free(error);
}

struct error *pg_stream(struct pg_session *session, struct pg_watch *watch, struct pg_slot *slot) {
    const cJSON *config = session->source->config;
    int64_t now = clock_monotonic_ms(), timeout_ms = session->server.sender_timeout_ms;
    if (timeout_ms == 0 || timeout_ms > MOST_SILENCE_MS)
        timeout_ms = MOST_SILENCE_MS;
    struct stream stream = {
        .session = session,
        .watch = watch,
        .journal = session->capture->journal,
        .changes = {.session = session},
        .status_ms = MIN(config_integer(config, "standby_interval"), timeout_ms / 3 + 1),
        .look_ms = config_integer(config, "status_interval"),
        .silence_ms = timeout_ms > LEAST_SILENCE_MS ? timeout_ms : LEAST_SILENCE_MS,
        .noted = session->history.commit,
        .heard_at = now,
        .looked_at = now,
    };
    struct error *error = start(&stream, slot);
    if (!error && leaves_journal_sound(error = run(&stream)))
        finish(&stream);
    pg_windows_free(stream.windows);
    pg_spools_destroy(&stream.spools);
    pg_changes_free(&stream.changes);
    return error;
}
