/* Scans a table that has a key, one range after another.
 *
 * Each range is read between two watermarks: it reflects every event up to `low`, and none after
 * `high`. It is handed over once the subscription has passed `high`, with the events since `low`
 * applied to it (scan_replay.h).
 *
 * A row that takes a new key may move from the ranges ahead into those behind. Its change then
 * gives the subscription the row, unless that has `unchanged` values. So the scan follows the
 * journal, and reads such rows by their keys.
 *
 *   bookmark = BOOKMARK_RANGES, varint key signature, varint needed, varint followed, byte ended,
 *              sized cursor, moved
 *   moved    = for each row: varint sequence of its change, sized key */
#include "pipeline/source/scan_ranges.h"

#include <sys/param.h>

#include "pipeline/event/mask.h"
#include "pipeline/source/scan_pool.h"
#include "pipeline/source/scan_replay.h"
#include "runtime/base/fault.h"

enum {
    FIRST_KEYS = 256,
    FIRST_MOVED_KEYS = 16,
    MOST_MOVED_KEYS = 1024,
    GROWTH = 8,
    TARGET_US = 100000,
    MOST_DOUBLINGS = 10,
    MOVED_BYTES = 256 * 1024, /* with more than this to read by key, the ranges are read again */
};

/* A point in the table's order. */
struct progress {
    struct buffer cursor;
    bool ended;
};

struct range {
    struct scan_task task;
    struct scan *scan; /* NULL once it is not wanted */
    struct list link;
    struct scan_read read;
    size_t max_bytes;
    size_t chunk_rows;
    size_t moved_bytes; /* how much of `moved` it reads */

    struct range_rows rows;
    struct buffer marks; /* for each chunk: varint count of rows up to its end, sized cursor */
    size_t last_mark;
    size_t marked_rows;
    size_t marked_bytes;
    struct buffer masked;

    size_t held_bytes;
    struct bytes marks_left;
    uint64_t high;
    struct scan_follower replay;
};

struct ranges {
    /* What the bookmark holds. */
    uint64_t signature;
    uint64_t needed; /* the subscription has every change after this one */
    uint64_t followed;
    struct progress given;
    struct buffer moved;

    struct row_key key;
    struct scan_follower follower;
    struct progress read;
    struct range *reading;
    struct list ready;
    size_t ready_count;
    bool reads_moved;    /* one of the ranges above does */
    struct error *error; /* of the read after those that are ready */
    void *plan;
    uint64_t keys_at_once[2]; /* for SCAN_RANGE and SCAN_KEYS */
    unsigned timeout_doublings;
    struct buffer scratch;
};

static void set_progress(struct progress *progress, struct slice cursor, bool ended) {
    buffer_clear(&progress->cursor);
    buffer_put(&progress->cursor, cursor.data, cursor.size);
    progress->ended = ended;
}

/* The next three functions run on a scan thread. */

static void put_mark(struct scan_read *read, struct slice cursor) {
    struct range *range = CONTAINER_OF(read, struct range, read);
    if (range->marks.size && range->marked_rows == range->rows.count)
        range->marks.size = range->last_mark;
    range->last_mark = range->marks.size;
    bytes_put_varint(&range->marks, range->rows.count);
    bytes_put_sized(&range->marks, cursor);
    range->marked_rows = range->rows.count;
    range->marked_bytes = range->rows.bytes.size;
}

static struct error *put_row(struct scan_read *read, struct slice row) {
    struct range *range = CONTAINER_OF(read, struct range, read);
    struct range_rows *rows = &range->rows;
    if (rows->count && rows->bytes.size + range->marks.size + row.size > range->max_bytes) {
        read->room = SCAN_ROOM_FULL;
        return NULL;
    }
    struct event event;
    event.relation = read->relation;
    event.before = (struct slice){0};
    event.after = row;
    mask_event(&event, &range->masked);
    range_rows_add(rows, event.after, read->row_is_spent);
    bool ends_chunk = rows->count - range->marked_rows >= range->chunk_rows ||
                      rows->bytes.size - range->marked_bytes >= CHUNK_BYTES;
    read->room = ends_chunk && read->extent == SCAN_RANGE ? SCAN_ROOM_MARK : SCAN_ROOM;
    if (ends_chunk && read->extent == SCAN_KEYS)
        put_mark(read, (struct slice){0});
    return NULL;
}

static struct error *read_range(struct scan_task *task, struct source *source, void **session,
                                const struct interrupt *interrupt) {
    struct scan_read *read = &CONTAINER_OF(task, struct range, task)->read;
    if (FAULT(scan_range))
        return error_new(ERROR_UNAVAILABLE, "fault point scan_range");
    read->interrupt = interrupt;
    TRY(source->driver->scans->read(source->self, session, read));
    if (read->extent == SCAN_RANGE)
        return NULL;
    put_mark(read, (struct slice){0});
    return read->ended ? NULL : scan_slow();
}

static void free_plan(const struct source *source, void **plan) {
    if (*plan)
        source->driver->scans->free_plan(*plan);
    *plan = NULL;
}

static void free_range(struct source *source, struct range *range) {
    scan_pool_hold(source, -(ptrdiff_t)range->held_bytes);
    scan_unfollow(&range->replay);
    free_plan(source, &range->read.plan);
    scan_free_read(&range->read);
    range_rows_free(&range->rows);
    buffer_free(&range->marks);
    buffer_free(&range->masked);
    free(range);
}

static void drop_ready(struct scan *scan) {
    struct ranges *ranges = scan->state;
    for (struct list *link; (link = list_pop(&ranges->ready));)
        free_range(scan->source, CONTAINER_OF(link, struct range, link));
    ranges->ready_count = 0;
    ranges->reads_moved = false;
    error_free(ranges->error);
    ranges->error = NULL;
    set_progress(&ranges->read, buffer_slice(&ranges->given.cursor), ranges->given.ended);
}

static void drop_ranges(struct scan *scan) {
    struct ranges *ranges = scan->state;
    if (ranges->reading && scan_pool_cancel(&ranges->reading->task))
        free_range(scan->source, ranges->reading);
    else if (ranges->reading)
        ranges->reading->scan = NULL;
    ranges->reading = NULL;
    drop_ready(scan);
}

/* The pool calls this while it iterates over its tasks, so a read that is queued cannot be removed.
 * It is only disowned, and its result is thrown away. */
static void shed(struct scan *scan) {
    struct ranges *ranges = scan->state;
    if (!ranges || !ranges->ready_count)
        return;
    if (ranges->reading)
        ranges->reading->scan = NULL;
    ranges->reading = NULL;
    drop_ready(scan);
    loop_post(&scan->woken);
}

/* The next read should fill most of its room, in about the target time. */
static void size_next_read(struct ranges *ranges, const struct range *range) {
    const struct scan_read *read = &range->read;
    uint64_t *keys = &ranges->keys_at_once[read->extent];
    double by_bytes = 0.85 * (double)range->max_bytes / (double)MAX(range->held_bytes, 1);
    double by_time = (double)TARGET_US / (double)MAX(read->busy_us, 1);
    double wanted = (double)MAX(read->examined, 1) * MIN(MIN(by_bytes, by_time), GROWTH);
    *keys = MAX((uint64_t)wanted, 1);
    ranges->timeout_doublings = 0;
}

/* After a read has timed out, makes the next one smaller. If it was of a single row, the timeout is
 * doubled instead, unless there is a `where`: a slow condition is the user's to fix. */
static struct error *ask_for_less(struct scan *scan, const struct range *range) {
    struct ranges *ranges = scan->state;
    ranges->keys_at_once[range->read.extent] = MAX(range->read.span / GROWTH, 1);
    if (range->read.span > 1)
        return NULL;
    if (scan->where || ranges->timeout_doublings == MOST_DOUBLINGS)
        return error_new(ERROR_TIMEOUT, "the database takes over %d ms for a single row%s",
                         SCAN_TIMEOUT_MS << ranges->timeout_doublings,
                         scan->where ? "; make the condition cheaper" : "");
    ranges->timeout_doublings++;
    return NULL;
}

static void keep_range(struct scan *scan, struct range *range) {
    struct ranges *ranges = scan->state;
    range->rows.keys_repeat = range->read.keys_repeat;
    range->held_bytes = range->rows.bytes.size + range->marks.size;
    size_next_read(ranges, range);
    scan_pool_hold(scan->source, (ptrdiff_t)range->held_bytes);
    struct bytes marks = range->marks_left = bytes_of(buffer_slice(&range->marks));
    while (range->read.extent == SCAN_RANGE && bytes_left(&marks)) {
        bytes_varint(&marks);
        set_progress(&ranges->read, bytes_sized(&marks), range->read.ended);
    }
    list_append(&ranges->ready, &range->link);
    ranges->ready_count++;
    scan_find_high(scan, range->read.position, &range->high);
}

static void read_ahead(struct scan *scan);

static void on_range_read(struct scan_task *task, struct source *source, struct error *error) {
    struct range *range = CONTAINER_OF(task, struct range, task);
    struct scan *scan = range->scan;
    scan_pool_hold(source, -(ptrdiff_t)task->bytes);
    scan_pool_count(source, (int64_t)range->rows.count - (int64_t)task->rows);
    if (!scan) {
        error_free(error);
        free_range(source, range);
        return;
    }
    struct ranges *ranges = scan->state;
    ranges->reading = NULL;
    ranges->plan = range->read.plan;
    range->read.plan = NULL;
    if (error) {
        ranges->reads_moved &= range->read.extent != SCAN_KEYS;
        ranges->error =
            error_has_code(error, SCAN_SLOW) ? ask_for_less(scan, range) : error_copy(error);
        error_free(error);
        free_range(source, range);
    } else {
        keep_range(scan, range);
    }
    read_ahead(scan);
    loop_post(&scan->woken);
}

static void ask_for_moved(struct ranges *ranges, struct range *range, uint64_t most) {
    struct scan_read *read = &range->read;
    struct bytes in = bytes_of(buffer_slice(&ranges->moved));
    for (read->span = 0; read->span < MIN(most, MOST_MOVED_KEYS) && bytes_left(&in); read->span++) {
        uint64_t moved_at = bytes_varint(&in);
        read->needed = MAX(read->needed, moved_at);
        struct slice key = bytes_sized(&in);
        buffer_put(&read->from, key.data, key.size);
    }
    read->limit = read->span;
    range->moved_bytes = ranges->moved.size - bytes_left(&in);
    ranges->reads_moved = true;
}

static void read_ahead(struct scan *scan) {
    struct ranges *ranges = scan->state;
    bool by_keys = ranges->moved.size && !ranges->reads_moved;
    if (ranges->reading || ranges->error || (ranges->read.ended && !by_keys) ||
        ranges->ready_count >= scan_pool_ranges_ahead(scan->source))
        return;
    if (scan->source->entry->state != ENTRY_RUNNING) {
        ranges->error = scan_busy("the source to run");
        return;
    }
    struct range *range = ranges->reading = memory_alloc(sizeof *range);
    struct scan_read *read = &range->read;
    range->scan = scan;
    range->high = UINT64_MAX;
    range->chunk_rows = scan->batch_rows;
    range->max_bytes = scan_pool_range_bytes(scan->source);
    scan_init_read(scan, read);
    read->extent = by_keys ? SCAN_KEYS : SCAN_RANGE;
    read->needed = ranges->needed;
    read->span = ranges->keys_at_once[read->extent];
    read->limit = MIN(read->span, scan_pool_burst(scan->source));
    read->timeout_doublings = ranges->timeout_doublings;
    read->row = put_row;
    read->mark = put_mark;
    read->plan = ranges->plan;
    ranges->plan = NULL;
    if (by_keys)
        ask_for_moved(ranges, range, read->limit);
    else
        buffer_put(&read->from, ranges->read.cursor.data, ranges->read.cursor.size);
    range->task = (struct scan_task){
        .work = read_range, .done = on_range_read, .bytes = range->max_bytes, .rows = read->limit};
    scan_pool_submit(scan->source, &range->task);
}

/* Notes that the row with this key is to be read, as it is after event `sequence`. */
static void queue_moved(struct ranges *ranges, uint64_t sequence, struct slice key) {
    bytes_put_varint(&ranges->moved, sequence);
    bytes_put_sized(&ranges->moved, key);
}

/* Decides whether a change with `unchanged` values leaves the consumer without those values, and if
 * so queues its row to be read by key.
 *
 * While ranges remain, the consumer may not have had the row yet. That matters if the key has
 * changed, since the row may have moved into the ranges already read; and where old rows do not
 * carry the primary key, any update may have changed it. After the last range, it matters only if
 * the old key was itself waiting in `moved`. */
static void follow_change(struct ranges *ranges, const struct event *event) {
    if (!event->after.data || !row_has_unchanged(event->after))
        return;
    struct row_key key;
    row_key_init(&key, event->relation);
    struct buffer *keys = &ranges->scratch;
    buffer_clear(keys);
    bool has_key = row_key_put(&key, event->after, keys);
    size_t size = keys->size;
    bool has_old_key = event->before.data && row_key_put(&key, event->before, keys);
    row_key_free(&key);
    struct slice new_key = {keys->data, size}, old_key = {keys->data + size, keys->size - size};
    bool moves = has_old_key && !slice_equal(old_key, new_key);
    bool lacks_values;
    if (!ranges->given.ended)
        lacks_values = moves || !relation_identified_by_key(event->relation);
    else
        lacks_values = moves && ranges->moved.size &&
                       memmem(ranges->moved.data, ranges->moved.size, old_key.data, old_key.size);
    /* A row that comes to pass a publication's filter is an insert, with values missing too. */
    if (has_key && (lacks_values || event->op == OP_INSERT))
        queue_moved(ranges, event->sequence, new_key);
}

static void start_over(struct scan *scan) {
    struct ranges *ranges = scan->state;
    ranges->needed = scan->sequence;
    buffer_clear(&ranges->moved);
    set_progress(&ranges->given, (struct slice){0}, false);
    drop_ranges(scan);
}

static struct error *follow(struct scan *scan) {
    struct ranges *ranges = scan->state;
    if (!ranges->follower.reader)
        TRY(scan_follow(scan, (struct read_point){.sequence = ranges->followed},
                        &ranges->follower));
    for (const struct event *event;
         (event = scan_follow_next(&ranges->follower, scan->sequence));) {
        if (event->op == OP_GAP)
            return scan_reordered();
        if (event->sequence > ranges->needed)
            follow_change(ranges, event);
        if (ranges->moved.size > MOVED_BYTES)
            start_over(scan);
        ranges->followed = event->sequence;
    }
    if (scan_followed(&ranges->follower, scan->sequence))
        ranges->followed = MAX(ranges->followed, scan->sequence);
    return error_copy(reader_error(ranges->follower.reader));
}

static struct error *replay(struct scan *scan, struct range *range) {
    struct ranges *ranges = scan->state;
    struct scan_read *read = &range->read;
    if (!range->replay.reader)
        TRY(scan_follow(scan, read->low, &range->replay));
    for (const struct event *event; (event = scan_follow_next(&range->replay, scan->sequence));) {
        if (event->op > OP_TRUNCATE || event->relation->id != scan->relation->id)
            return scan_busy(SCAN_AWAITS_DEFINITION);
        if (!range_rows_apply(&range->rows, &ranges->key, event))
            return scan_busy("a moment without changes that lack their key");
        read->position = MAX(read->position, event->transaction.position + 1);
    }
    const struct error *error = reader_error(range->replay.reader);
    return error_has_code(error, "CURSOR_EXPIRED") ? scan_busy("a fresh read") : error_copy(error);
}

static struct chunk *take_chunk(struct scan *scan, struct range *range, uint64_t end) {
    struct ranges *ranges = scan->state;
    struct chunk_builder builder = {0};
    struct transaction read = {.position = range->read.position, .time_us = scan_unique_time()};
    chunk_put_transaction(&builder, &read, 0);
    struct event event = {.op = OP_SNAPSHOT, .relation = scan->relation};
    while (range->rows.taken < end) {
        enum row_state state = range_rows_take(&range->rows, &event.after);
        if (state == ROW_CHANGED)
            mask_event(&event, &range->masked);
        if (state <= ROW_CHANGED) {
            chunk_put_event(&builder, &event);
        } else if (state == ROW_UNCERTAIN) {
            buffer_clear(&ranges->scratch);
            row_key_put(&ranges->key, event.after, &ranges->scratch);
            queue_moved(ranges, scan->sequence, buffer_slice(&ranges->scratch));
        }
    }
    return chunk_finish(&builder, scan->sequence);
}

static void write_bookmark(const struct ranges *ranges, struct buffer *out) {
    buffer_clear(out);
    buffer_put_byte(out, BOOKMARK_RANGES);
    bytes_put_varint(out, ranges->signature);
    bytes_put_varint(out, ranges->needed);
    bytes_put_varint(out, ranges->followed);
    buffer_put_byte(out, ranges->given.ended);
    bytes_put_sized(out, buffer_slice(&ranges->given.cursor));
    buffer_put(out, ranges->moved.data, ranges->moved.size);
}

static bool read_bookmark(struct ranges *ranges, struct slice bookmark) {
    struct bytes in = bytes_of(bookmark);
    bool is_ours = bytes_u8(&in) == BOOKMARK_RANGES;
    ranges->signature = bytes_varint(&in);
    ranges->needed = bytes_varint(&in);
    ranges->followed = bytes_varint(&in);
    bool ended = bytes_u8(&in);
    set_progress(&ranges->given, bytes_sized(&in), ended);
    buffer_put(&ranges->moved, in.at, bytes_left(&in));
    return is_ours && !in.failed;
}

static void pass_mark(struct scan *scan, struct range *range, struct slice cursor) {
    struct ranges *ranges = scan->state;
    bool is_last = !bytes_left(&range->marks_left);
    if (range->read.extent == SCAN_RANGE) {
        set_progress(&ranges->given, cursor, is_last && range->read.ended);
    } else if (is_last) {
        struct buffer *moved = &ranges->moved;
        moved->size -= range->moved_bytes;
        memmove(moved->data, moved->data + range->moved_bytes, moved->size);
        ranges->reads_moved = false;
    }
    if (is_last) {
        list_remove(&range->link);
        ranges->ready_count--;
        free_range(scan->source, range);
    }
}

static void give_chunk(struct scan *scan, struct range *range, struct scan_rows *rows) {
    struct bytes marks = range->marks_left;
    uint64_t end = bytes_varint(&marks);
    struct slice cursor = bytes_sized(&marks);
    size_t count = MIN(end - range->rows.taken, scan->most_rows);
    rows->chunk = take_chunk(scan, range, range->rows.taken + count);
    if (range->rows.taken == end) {
        range->marks_left = marks;
        pass_mark(scan, range, cursor);
    }
    write_bookmark(scan->state, &scan->bookmark);
    read_ahead(scan);
}

static enum scan_result next(struct scan *scan, struct scan_rows *rows) {
    struct ranges *ranges = scan->state;
    struct error *error = follow(scan);
    if (error)
        return scan_fail(scan, error);
    read_ahead(scan);
    LIST_EACH (link, &ranges->ready) {
        struct range *range = CONTAINER_OF(link, struct range, link);
        scan_find_high(scan, range->read.position, &range->high);
    }
    if (!ranges->ready_count && ranges->error)
        return scan_fail(scan, error_copy(ranges->error));
    if (ranges->followed < scan->sequence)
        return SCAN_WAIT;
    if (!ranges->ready_count)
        return ranges->given.ended && !ranges->moved.size ? SCAN_DONE : SCAN_WAIT;
    struct range *range = CONTAINER_OF(ranges->ready.next, struct range, link);
    if (scan->sequence < range->high)
        return SCAN_WAIT;
    if ((error = replay(scan, range)))
        return scan_fail(scan, error);
    if (!scan_followed(&range->replay, scan->sequence))
        return SCAN_WAIT;
    give_chunk(scan, range, rows);
    return SCAN_ROWS;
}

/* A hash of what cursors and keys depend on, to tell whether a bookmark still fits the table. Names
 * are left out, so that a scan can continue after a rename. */
static uint64_t key_signature(const struct relation *relation) {
    struct buffer text = {0};
    bytes_put_varint(&text, relation->table_id);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        bool matches = scan_matches_on(relation, column);
        if (column->key || matches)
            buffer_printf(&text, "%u %d %u %s;", column->key, matches, column->id, column->type);
    }
    uint64_t signature = slice_hash(buffer_slice(&text));
    buffer_free(&text);
    return signature;
}

static bool start(struct scan *scan) {
    uint64_t signature = key_signature(scan->relation);
    struct ranges *ranges = scan->state;
    if (!ranges) {
        ranges = scan->state = memory_alloc(sizeof *ranges);
        ranges->needed = ranges->followed = scan->opened_at;
        ranges->keys_at_once[SCAN_RANGE] = FIRST_KEYS;
        ranges->keys_at_once[SCAN_KEYS] = FIRST_MOVED_KEYS;
        if (scan->bookmark.size && !read_bookmark(ranges, buffer_slice(&scan->bookmark)))
            return false;
        drop_ready(scan);
    }
    if (!scan->bookmark.size && !ranges->moved.size)
        ranges->signature = signature;
    row_key_init(&ranges->key, scan->relation);
    return ranges->signature == signature;
}

static void pause_ranges(struct scan *scan) {
    struct ranges *ranges = scan->state;
    drop_ranges(scan);
    free_plan(scan->source, &ranges->plan);
    row_key_free(&ranges->key);
}

static void close_ranges(struct scan *scan) {
    struct ranges *ranges = scan->state;
    scan_unfollow(&ranges->follower);
    buffer_free(&ranges->given.cursor);
    buffer_free(&ranges->read.cursor);
    buffer_free(&ranges->moved);
    buffer_free(&ranges->scratch);
    free(ranges);
}

const struct scan_method scan_by_ranges = {start, next, pause_ranges, close_ranges, shed};
