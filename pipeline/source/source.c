#include "pipeline/source/source.h"

#include <sys/param.h>

#include "pipeline/event/epoch.h"
#include "pipeline/source/private.h"
#include "runtime/entry/host.h"

struct source *source_of(const struct entry *entry) {
    return entry && entry->kind->create == source_create ? entry->instance : NULL;
}

struct entry *source_entry(const struct source *source) {
    return source->entry;
}

const struct source_traits *source_traits(const struct source *source) {
    return &source->traits;
}

const char *source_engine(const struct source *source) {
    return source->driver->engine;
}

const struct origin *source_origin(const struct source *source) {
    return &source->origin;
}

const struct relations *source_tables(const struct source *source) {
    return &source->tables;
}

struct admission *source_admission(struct source *source) {
    return &source->admission;
}

uint64_t source_head(const struct source *source) {
    return source->journal.head;
}

uint64_t source_tail(const struct source *source) {
    return source->journal.tail;
}

uint64_t source_position(const struct source *source) {
    return source->journal.position;
}

uint64_t source_reached(const struct source *source) {
    uint64_t stored = source->journal.position, reached = source->reached;
    return MAX(stored, reached);
}

int64_t source_head_time(const struct source *source) {
    return source->journal.head_time;
}

static struct error *not_running(const struct source *source) {
    const struct entry *entry = source->entry;
    if (source->stopping)
        return source_gone(source);
    return error_new(ERROR_UNAVAILABLE, "the source %s is %s%s%s", entry->id,
                     entry->state == ENTRY_UNKNOWN ? "not started" : entry_state_name(entry->state),
                     entry->error ? ": " : "", entry->error ? entry->error->message : "");
}

struct error *source_check_open(const struct source *source) {
    return source->open && !source->stopping ? NULL : not_running(source);
}

struct error *source_check_running(const struct source *source) {
    return source->entry->state == ENTRY_RUNNING ? source_check_open(source) : not_running(source);
}

/* The error for a cursor from a history that this journal does not have. It is not known where the
 * two histories diverged, so the client should read again as much as it can. A reader stops at a
 * gap, so the cursor offered is the last gap, or the tail if that is later. */
static struct error *lost_history(const struct source *source, const char *how) {
    uint64_t gap = source->journal.last_gap, tail = source_tail(source);
    char text[CURSOR_TEXT_SIZE];
    cursor_format(text,
                  (struct cursor){.journal = source->origin.journal, .sequence = MAX(gap, tail)});
    struct error *error = error_new(ERROR_CONFLICT,
                                    "there is a gap: the cursor is from a history that was lost "
                                    "when the journal was %s; take a "
                                    "new snapshot, or go on from the cursor %s",
                                    how, text);
    error_with(error_with_code(error, "GAP"), "cursor", text);
    return error_with(error, "earliest_cursor", text);
}

static bool has_journal(uint32_t journal) {
    struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        const struct source *source = source_of(entry);
        if (source && source->origin.journal == journal)
            return true;
    }
    return false;
}

struct error *source_parse_cursor(const struct source *source, struct slice text,
                                  struct cursor *cursor) {
    if (!cursor_parse(text, cursor))
        return error_new(ERROR_INVALID, "the cursor is malformed");
    if (cursor->journal != source->origin.journal)
        return has_journal(cursor->journal)
                   ? error_new(ERROR_INVALID, "the cursor belongs to another source")
                   : lost_history(source, "deleted, or else from another host");
    if (cursor->in_snapshot)
        return NULL;
    uint64_t whole_events = cursor->sequence - (cursor->part && cursor->sequence);
    if (whole_events < source_tail(source))
        return journal_expired(&source->journal);
    if (cursor_epoch(text) != epoch_of(cursor->journal, cursor->sequence))
        return lost_history(source, "restored from an older copy");
    if (cursor->sequence > source_head(source))
        return error_new(ERROR_INVALID, "the cursor is ahead of the journal");
    return NULL;
}
