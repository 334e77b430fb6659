#include "consumers/feed/api/scan.h"

#include "runtime/loop/timer.h"

enum { EVENTS_PER_TURN = 4096, LONGEST_READ_MS = 5000, FAIR_READ_MS = 250 };

struct cursor feed_scan_cursor(const struct call *call, uint64_t sequence) {
    return (struct cursor){.journal = source_origin(call->feed->source)->journal,
                           .sequence = sequence};
}

static struct error *gone(const struct call *call, const char *code, const char *cause,
                          uint64_t resume) {
    char text[CURSOR_TEXT_SIZE];
    return error_with(
        api_error(code, "%s; reload the rows from your application, and resume from earliestCursor",
                  cause),
        "earliest_cursor", cursor_format(text, feed_scan_cursor(call, resume)).data);
}

/* The journal words CURSOR_EXPIRED for operators, so this replaces it with advice that an API
 * client can follow. Other errors pass through. */
static struct error *for_client(const struct call *call, struct error *error) {
    if (!error_has_code(error, "CURSOR_EXPIRED"))
        return error;
    error_free(error);
    return gone(call, "CURSOR_EXPIRED", "events after this cursor are no longer retained",
                source_tail(call->feed->source));
}

struct error *feed_scan_parse_cursor(const struct call *call, const char *parameter,
                                     struct cursor *cursor) {
    const char *text = json_get_text(call->input, parameter);
    *cursor = feed_scan_cursor(call, source_tail(call->feed->source));
    if (text)
        TRY(for_client(call, source_parse_cursor(call->feed->source, slice_of(text), cursor)));
    if (cursor->in_snapshot)
        return error_new(ERROR_INVALID, "a snapshot row's cursor is no place in the feed");
    return NULL;
}

static void finish(struct feed_scan *scan, bool more, struct error *error) {
    reader_close(scan->reader);
    timer_destroy(scan->timer);
    loop_unpost(&scan->turn);
    scan->call->task.finish_early = NULL;
    http_request_unwatch(scan->call->request);
    http_request_end_turn(scan->call->request);
    /* The tables may have changed during the scan, so that the feed can no longer serve them. What
     * the scan took or filtered out since then may be wrong, so the call fails instead. */
    if (feed_faulted(scan->call->feed)) {
        error_free(error);
        error = key_unavailable(scan->call->key);
        scan->taken = 0;
    }
    scan->end(scan, more, for_client(scan->call, error));
}

static void pass_filtered(struct feed_scan *scan) {
    uint64_t sequence = reader_point(scan->reader).sequence;
    if (sequence >= scan->cursor.sequence)
        scan->cursor = feed_scan_cursor(scan->call, sequence);
}

static void time_out(void *data) {
    struct feed_scan *scan = data;
    pass_filtered(scan);
    finish(scan, !reader_caught_up(scan->reader), NULL);
}

static void finish_early(struct feed_task *task) {
    time_out(CONTAINER_OF(task, struct call, task)->data);
}

/* Handles a reader that has no event for now. Unless the scan ends here, the reader calls `run`
 * again when a chunk has been loaded or a transaction commits. */
static void on_empty(struct feed_scan *scan) {
    if (reader_error(scan->reader)) {
        finish(scan, true, error_copy(reader_error(scan->reader)));
        return;
    }
    pass_filtered(scan);
    if (!reader_caught_up(scan->reader)) {
        if (clock_monotonic_ms() - scan->reading_since_ms > FAIR_READ_MS &&
            http_request_holds_up_others(scan->call->request))
            finish(scan, true, NULL);
        return;
    }
    int64_t left_ms = scan->started_ms + scan->wait_ms - clock_monotonic_ms();
    if (scan->taken || left_ms <= 0) {
        finish(scan, false, NULL);
        return;
    }
    scan->reading_since_ms = 0;
    http_request_end_turn(scan->call->request);
    timer_start(scan->timer, (uint64_t)left_ms);
    http_request_watch(scan->call->request, time_out, scan);
}

static bool take_event(struct feed_scan *scan, const struct event *event) {
    const struct view *view = &scan->filter.view;
    struct cursor *cursor = &scan->cursor;
    uint64_t part = event->sequence == cursor->sequence ? cursor->part : 0;
    while ((part = view->next_part(view, event, part))) {
        if (!scan->take(scan, event, part)) {
            if (cursor->sequence < event->sequence)
                *cursor = feed_scan_cursor(scan->call, event->sequence - 1);
            return false;
        }
        scan->taken++;
        cursor->sequence = event->sequence;
        cursor->part = part;
    }
    cursor->sequence = event->sequence;
    cursor->part = 0;
    return true;
}

static void run(void *data) {
    struct feed_scan *scan = data;
    if (!http_request_take_turn(scan->call->request, run, scan))
        return;
    if (!scan->reading_since_ms)
        scan->reading_since_ms = clock_monotonic_ms();
    for (int i = 0; i < EVENTS_PER_TURN; i++) {
        const struct event *event = reader_next(scan->reader);
        if (!event) {
            on_empty(scan);
            return;
        }
        /* A gap's stored reason may name another site's tables, so the client gets a fixed text. */
        if (event->op == OP_GAP && !scan->passes_gaps) {
            finish(scan, true,
                   gone(scan->call, "GAP", "changes may be missing here", event->sequence));
            return;
        }
        if (!take_event(scan, event)) {
            finish(scan, true, NULL);
            return;
        }
    }
    loop_post(&scan->turn);
}

static void on_turn(struct post *post) {
    run(CONTAINER_OF(post, struct feed_scan, turn));
}

static bool wants(void *data, const struct relation *relation) {
    const struct view *view = &((struct feed_scan *)data)->filter.view;
    return view->name_of(view, relation);
}

void feed_scan_start(struct feed_scan *scan) {
    struct reader_options options = {
        .start = {scan->cursor.sequence - (scan->cursor.part != 0), scan->cutoff},
        .ops = scan->filter.view.ops,
        .wants = wants,
        .wake = run,
        .data = scan,
        .sleeps_through_filtered = true,
    };
    scan->turn.run = on_turn;
    scan->started_ms = clock_monotonic_ms();
    scan->call->data = scan;
    scan->call->task.finish_early = finish_early;
    struct error *error = reader_open(scan->call->feed->source, &options, &scan->reader);
    if (error) {
        finish(scan, true, error);
        return;
    }
    scan->timer = timer_create_for(time_out, scan);
    timer_start(scan->timer, LONGEST_READ_MS);
    run(scan);
}
