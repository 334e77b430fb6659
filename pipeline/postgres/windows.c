/* Each request is a batch of statements: one or more windows, and a report of where the slots then
 * stand. The server builds the next window while the last one's rows are being stored.
 *
 * Every call reads the WAL again from the slot's restart_lsn, which moves only at a record of
 * running transactions. To make that worth while, a window is about as long as the stretch that has
 * to be read again. The server keeps a window in work_mem, and then in a temporary file. It holds
 * only changes from after restart_lsn, so the distance from there limits the size of that file. */
#include "pipeline/postgres/windows.h"

#include <sys/param.h>

#include "pipeline/event/change.h"
#include "runtime/base/bytes.h"
#include "runtime/base/clock.h"
#include "runtime/base/fault.h"
#include "runtime/log/log.h"

enum {
    /* These are lengths of WAL. */
    LEAST_WINDOW = 8 << 20,
    BATCH = 32 << 20,
    MOST_WINDOW = 128 << 20,
    MOST_REREAD = 512 << 20,
    NEAR_HEAD = 1 << 20,

    PROBE_MESSAGES = 100,
    /* For rows of this size, a send() each costs less than the temporary file of a window. */
    LARGE_MESSAGE = 16 << 10,
    GATHERED_BYTES = 2 << 20,
    QUIET_MS = 1,
    SUSPEND_MS = 60000,

    /* In COPY's binary format. */
    HEADER_BYTES = 19,
    TRAILER_BYTES = 2,
};

struct pg_windows {
    struct pg_session *session;
    uint64_t start;    /* where the source's own slot stood when it was copied */
    uint64_t position; /* every commit before this has arrived */
    uint64_t restart;  /* of the copy */
    uint64_t server_end;

    /* The batch that is out. */
    bool is_first;
    uint64_t until;
    uint64_t messages, bytes, last_lsn;
    bool in_copy, awaits_header;
    PGresult *report;

    struct buffer gathered; /* rows of COPY */
    char *last_row;         /* one that came when there was no room for it */
    struct slice last;
};

/* Until the releases of May 2025, pg_replication_slot_advance could let VACUUM remove catalog rows
 * that an open transaction's changes still needed. */
static bool advances_safely(int version) {
    static const int first_minor[] = {18, 13, 9, 5};
    size_t major = (size_t)(version / 10000 - 14);
    return major >= COUNT_OF(first_minor) || version % 10000 >= first_minor[major];
}

/* With `streaming`, the user has asked to keep large transactions off the server's disk. */
static uint64_t longest_reach(const struct pg_session *session) {
    return session->streaming ? MOST_WINDOW : (uint64_t)2 << 30;
}

static bool rereads_too_much(const struct pg_session *session, uint64_t reread) {
    return reread > MIN(MOST_REREAD, longest_reach(session) / 2);
}

/* Windows are not used with synchronized_standby_slots, because a copy of the slot would not wait
 * for those standbys. They also need two free slots, so that one stays free for other uses. */
bool pg_windows_would_pay(const struct pg_session *session, const struct pg_slot *slot,
                          uint64_t position, uint64_t least_bytes) {
    const struct pg_source *source = session->source;
    uint64_t reread = pg_distance(slot->restart, position);
    if (!slot->restart || pg_distance(position, slot->server_end) < MAX(least_bytes, reread) ||
        rereads_too_much(session, reread))
        return false;
    return !source->temporary && !session->handover && slot->free_slots >= 2 &&
           !(source->failover && session->server.holds_for_failover) &&
           advances_safely(PQserverVersion(session->link->raw)) &&
           position >= source->no_windows_until_position &&
           clock_monotonic_ms() >= source->no_windows_until_ms;
}

static void suspend_windows(struct pg_session *session, uint64_t position) {
    session->source->no_windows_until_ms = clock_monotonic_ms() + SUSPEND_MS;
    session->source->no_windows_until_position = position;
}

/* Whatever made a window fail could do so every time. So the next attempt streams that stretch, and
 * a walsender either succeeds or gives the better explanation. */
static struct error *give_up(const struct pg_windows *windows, struct error *error) {
    if (!error || error->kind == ERROR_CANCELED)
        return error;
    suspend_windows(windows->session, windows->until);
    if (!error_detail(error, "sqlstate"))
        return error;
    log_info(windows->session->source->id,
             "streaming the backlog, since Postgres did not send it in bulk: %s", error->message);
    error_free(error);
    return pg_change_of_pace();
}

static void put_lsn(struct buffer *sql, uint64_t lsn) {
    char text[POSITION_TEXT_SIZE];
    buffer_printf(sql, "'%s'", lsn_format(text, lsn).data);
}

/* The first window peeks at the source's own slot. That puts the reading in the slot's statistics,
 * from which a host with another state directory learns that it has missed changes. */
static void put_window(struct buffer *sql, struct pg_windows *windows, uint64_t until,
                       int messages) {
    const struct pg_session *session = windows->session;
    buffer_printf(sql, "COPY (SELECT lsn, data FROM pg_logical_slot_%s_binary_changes('%s', ",
                  windows->is_first ? "peek" : "get",
                  windows->is_first ? session->source->slot : session->source->slot_copy);
    put_lsn(sql, windows->until = until);
    buffer_printf(
        sql, ", %d, 'proto_version', '1', 'messages', 'on', 'binary', '%s', 'publication_names', ",
        messages, session->is_binary ? "on" : "off");
    struct buffer name = {0};
    pg_put_identifier(&name, session->publication);
    pg_put_literal(sql, buffer_text(&name));
    buffer_free(&name);
    buffer_put_text(sql, ")) TO STDOUT (FORMAT binary);");
}

/* If the last batch had no messages, nothing is known of what comes next, or a long transaction is
 * being passed. Then a single window reaches as far as it may, but ends after its first few
 * messages. */
static void put_windows(struct buffer *sql, struct pg_windows *windows) {
    uint64_t limit = MIN(windows->server_end, windows->restart + longest_reach(windows->session));
    if (!windows->messages) {
        put_window(sql, windows, limit, PROBE_MESSAGES);
        return;
    }
    uint64_t length = MIN(MAX(windows->position - windows->restart, LEAST_WINDOW), MOST_WINDOW);
    uint64_t until = windows->position;
    do
        put_window(sql, windows, until = MIN(until + length, limit), 0);
    while (until < limit && until + length <= windows->position + BATCH);
}

/* The first setting makes the server stop building a window soon after the source has disconnected.
 * The second limits temporary files, if the role may set it, because compressed values can be many
 * times larger in a window than in the WAL. */
#define GUARD_SERVER                                                                               \
    "SELECT set_config('client_connection_check_interval', '100ms', true)"                         \
    " WHERE version() ~ 'linux';"                                                                  \
    "SELECT set_config('temp_file_limit', '4GB', true) WHERE "                                     \
    "current_setting('is_superuser')::bool"                                                        \
    " AND current_setting('temp_file_limit') = '-1';"

/* A usual window then needs no temporary file. A value that was set for the role, the database or
 * the connection is respected. */
#define KEEP_IN_MEMORY                                                                             \
    "SELECT set_config(name, '32MB', true) FROM pg_settings WHERE name = 'work_mem'"               \
    " AND source IN ('default', 'configuration file') AND setting::int < 32768;"

enum { COPY_CONFIRMED, COPY_RESTART, OWN_CONFIRMED, SERVER_END, FREE_SLOTS };

static struct error *request(struct pg_windows *windows, bool moves_copy) {
    const struct pg_source *source = windows->session->source;
    struct pg_connection *link = windows->session->link;
    struct buffer sql = {0}, encoded = {0};
    buffer_put_text(&sql, GUARD_SERVER KEEP_IN_MEMORY);
    if (moves_copy) {
        buffer_printf(&sql, "SELECT pg_replication_slot_advance('%s', ", source->slot_copy);
        put_lsn(&sql, windows->position);
        buffer_put_text(&sql, ");");
    }
    put_windows(&sql, windows);
    buffer_printf(&sql,
                  "SELECT confirmed_flush_lsn, restart_lsn, (SELECT confirmed_flush_lsn FROM"
                  " pg_replication_slots WHERE slot_name = '%s'), " PG_SERVER_END ", " PG_FREE_SLOTS
                  " FROM pg_replication_slots WHERE slot_name = '%s'",
                  source->slot, source->slot_copy);
    windows->messages = windows->bytes = 0;
    struct error *error = pg_put_statement(link, buffer_text(&sql), &encoded);
    if (!error && (!PQsendQuery(link->raw, encoded.data) || PQflush(link->raw) < 0))
        error = pg_error(link, NULL);
    buffer_free(&sql);
    buffer_free(&encoded);
    return error;
}

/* pgoutput's `binary` applies to all columns or to none. */
static bool can_be_binary(const struct pg_session *session) {
    for (size_t i = 0; i < session->catalog.count; i++)
        if (!pg_table_can_be_binary(&session->catalog.tables[i]))
            return false;
    return !session->source->needs_text;
}

struct error *pg_windows_open(struct pg_session *session, struct pg_slot *slot,
                              struct pg_windows **opened) {
    struct pg_windows *windows = *opened = memory_alloc(sizeof *windows);
    *windows = (struct pg_windows){.session = session,
                                   .restart = slot->restart,
                                   .server_end = slot->server_end,
                                   .is_first = true};
    struct buffer sql = {0};
    buffer_printf(&sql, "SELECT lsn FROM pg_copy_logical_replication_slot('%s', '%s', true)",
                  session->source->slot, session->source->slot_copy);
    PGresult *copy;
    TRY(give_up(windows, pg_run(session->link, &copy, &sql)));
    windows->start = windows->position = slot->confirmed = pg_lsn(pg_text(copy, 0, 0));
    PQclear(copy);
    if (FAULT(postgres_windows_opened))
        return error_new(ERROR_UNAVAILABLE, "fault after the slot was copied");
    buffer_reserve(&windows->gathered, GATHERED_BYTES);
    session->is_binary = can_be_binary(session);
    return request(windows, false);
}

/* A row is a count of fields, and then the position and the message, each after its length. */
static struct slice read_row(struct bytes *in, uint64_t *lsn) {
    bytes_take(in, sizeof(uint16_t) + sizeof(uint32_t));
    *lsn = bytes_u64(in);
    return bytes_take(in, bytes_u32(in));
}

/* Takes `row`. */
static void keep_row(struct pg_windows *windows, char *row, size_t size) {
    size_t skipped = windows->awaits_header ? MIN(HEADER_BYTES, size) : 0;
    struct slice rest = {row + skipped, size - skipped};
    windows->awaits_header = false;
    if (rest.size > TRAILER_BYTES) {
        struct bytes in = bytes_of(rest);
        windows->bytes += read_row(&in, &windows->last_lsn).size;
        windows->messages++;
        if (windows->gathered.size + rest.size >= GATHERED_BYTES) {
            windows->last_row = row;
            windows->last = rest;
            return;
        }
        buffer_put(&windows->gathered, rest.data, rest.size);
    }
    PQfreemem(row);
}

/* Goes through what libpq holds, until there is no room for more. */
static struct error *take_input(struct pg_windows *windows, bool *batch_ended) {
    struct pg_connection *link = windows->session->link;
    while (!windows->last_row && !*batch_ended) {
        if (windows->in_copy) {
            char *row;
            int size = PQgetCopyData(link->raw, &row, 1);
            if (size == 0)
                return NULL;
            if (size < -1)
                return pg_error(link, NULL);
            if ((windows->in_copy = size > 0))
                keep_row(windows, row, (size_t)size);
            continue;
        }
        if (PQisBusy(link->raw))
            return NULL;
        PGresult *result;
        TRY(pg_next_result(link, &result));
        *batch_ended = !result;
        if (result) {
            windows->in_copy = windows->awaits_header = PQresultStatus(result) == PGRES_COPY_OUT;
            PQclear(windows->report);
            windows->report = result;
        }
    }
    return NULL;
}

/* The server sends rows faster than they can be stored, and builds the next window only once it has
 * sent this one. So rows are gathered for as long as they keep coming. */
static struct error *gather(struct pg_windows *windows, bool *batch_ended) {
    struct pg_connection *link = windows->session->link;
    for (bool ready = true; ready;) {
        bool is_open = pg_consume(link);
        TRY(take_input(windows, batch_ended));
        if (windows->last_row || *batch_ended)
            return NULL;
        if (!is_open)
            return pg_error(link, NULL);
        TRY(interrupt_wait(link->interrupt, PQsocket(link->raw), POLLIN,
                           windows->gathered.size ? QUIET_MS : 0, &ready));
    }
    return NULL;
}

static struct error *read_report(struct pg_windows *windows) {
    const PGresult *report = windows->report;
    if (PQntuples(report) != 1 || PQnfields(report) != FREE_SLOTS + 1)
        return pg_malformed();
    windows->restart = pg_lsn(pg_text(report, 0, COPY_RESTART));
    windows->server_end = pg_lsn(pg_text(report, 0, SERVER_END));
    if (!windows->is_first) {
        windows->position = pg_lsn(pg_text(report, 0, COPY_CONFIRMED));
        return NULL;
    }
    windows->position =
        MAX(windows->position, windows->messages ? windows->last_lsn : windows->until);
    struct pg_slot own = {.confirmed = pg_lsn(pg_text(report, 0, OWN_CONFIRMED))};
    own.exists = own.confirmed != 0;
    return pg_history_check_slot(windows->session->source, &own, windows->start);
}

/* On a busy server the end of the WAL moves on during every batch. So once a batch has reached
 * `former_end`, where the WAL ended when it was asked for, the windows go on only for a remainder
 * that is worth reading the WAL again for. */
static bool is_better_streamed(const struct pg_windows *windows, uint64_t former_end) {
    uint64_t reread = pg_distance(windows->restart, windows->position);
    uint64_t least = windows->position < former_end ? NEAR_HEAD : MAX(LEAST_WINDOW, reread);
    return pg_distance(windows->position, windows->server_end) < least ||
           rereads_too_much(windows->session, reread);
}

/* If something else has taken the last free slot, or the rows are large, the windows end and are
 * not used again for a while. */
static struct error *end_batch(struct pg_windows *windows, struct pg_window_progress *progress) {
    uint64_t former_end = windows->server_end;
    TRY(read_report(windows));
    bool was_first = windows->is_first;
    bool must_suspend = pg_integer(windows->report, 0, FREE_SLOTS) < 1 ||
                        windows->bytes > windows->messages * LARGE_MESSAGE;
    if (must_suspend)
        suspend_windows(windows->session, 0);
    windows->is_first = false;
    progress->reached = windows->position;
    progress->has_ended = must_suspend || is_better_streamed(windows, former_end);
    return progress->has_ended ? NULL : request(windows, was_first);
}

static struct error *deliver(struct slice rows, pg_window_fn *take, void *data) {
    for (struct bytes in = bytes_of(rows); bytes_left(&in);) {
        uint64_t lsn;
        struct slice message = read_row(&in, &lsn);
        TRY(in.failed ? pg_malformed() : take(data, message, lsn));
    }
    return NULL;
}

struct error *pg_windows_read(struct pg_windows *windows, pg_window_fn *take, void *data,
                              struct pg_window_progress *progress) {
    struct pg_session *session = windows->session;
    *progress = (struct pg_window_progress){0};
    bool batch_ended = false;
    TRY(give_up(windows, gather(windows, &batch_ended)));
    /* Postgres 18 warns of a missing publication and leaves the changes out. Here the warning comes
     * before the whole window, so only a walsender can show which changes it applies to. */
    if (session->lacks_publication) {
        suspend_windows(session, windows->until);
        return pg_change_of_pace();
    }
    if (batch_ended)
        TRY(end_batch(windows, progress));
    progress->is_dry = !batch_ended && !windows->gathered.size && !windows->last_row;
    TRY(deliver(buffer_slice(&windows->gathered), take, data));
    windows->gathered.size = 0;
    TRY(deliver(windows->last, take, data));
    PQfreemem(windows->last_row);
    windows->last_row = NULL;
    windows->last = (struct slice){0};
    return !progress->is_dry && FAULT(postgres_window_read)
               ? error_new(ERROR_UNAVAILABLE, "fault inside a window")
               : NULL;
}

/* The walsender that follows starts at the slot's restart_lsn, and passes over WAL several times
 * more slowly than an advance does. Live changes would wait for that, so the slot is advanced
 * first. It takes two advances: the first moves restart_lsn only to the first record of running
 * transactions that it meets, and the second to the last. This is skipped if the source may count
 * as a synchronous standby, since it must then limit what it acknowledges. */
struct error *pg_windows_close(struct pg_windows *windows) {
    const struct pg_session *session = windows->session;
    bool gains = windows->restart > windows->start && !session->server.any_standby_counts;
    for (int i = 0; gains && i < 2; i++)
        TRY(pg_windows_acknowledge(windows, session->received));
    windows->session->is_binary = false;
    struct buffer sql = {0};
    buffer_printf(&sql, "SELECT pg_drop_replication_slot('%s')",
                  windows->session->source->slot_copy);
    return give_up(windows, pg_run(windows->session->link, NULL, &sql));
}

bool pg_windows_can_acknowledge(const struct pg_windows *windows) {
    return !windows->is_first;
}

struct error *pg_windows_acknowledge(struct pg_windows *windows, uint64_t position) {
    struct pg_session *session = windows->session;
    char text[POSITION_TEXT_SIZE];
    lsn_format(text, position);
    TRY(pg_session_sql(session));
    return give_up(windows,
                   pg_query(session->sql, NULL, "SELECT pg_replication_slot_advance($1, $2)",
                            PG_PARAMETERS(session->source->slot, text)));
}

void pg_windows_free(struct pg_windows *windows) {
    if (!windows)
        return;
    PQclear(windows->report);
    PQfreemem(windows->last_row);
    buffer_free(&windows->gathered);
    free(windows);
}
