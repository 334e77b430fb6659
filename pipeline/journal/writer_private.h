/* The writer as its owner, the source, sees it: its life, and what an operator's commands do to it.
 * Drivers use writer.h alone. Everything here is for the capture thread, and blocks. */
#pragma once

#include "pipeline/journal/flusher.h"
#include "pipeline/journal/writer.h"
#include "runtime/base/map.h"
#include "runtime/entry/config.h"

struct journal_writer {
    const char *source_id;
    const cJSON *mask;
    struct archive file;

    struct journal_state state; /* as of the last commit of a transaction, synced or not */
    bool state_changed;
    struct relations tables; /* the last version of each */
    struct map by_id;        /* pointers to the same */
    struct map by_schema;    /* for each, a map of those pointers by the table's name */
    uint32_t last_relation_id;

    /* The open transaction. */
    bool in_transaction;
    struct transaction transaction;
    struct buffer context;
    uint64_t ordinal;  /* how many events it has */
    bool needs_header; /* `open` lacks its transaction record */
    struct chunk_builder open;

    /* On their way to the file: committed events, then whole chunks. */
    struct chunk_builder committed;
    uint64_t committed_position;
    uint64_t sealed_through; /* the last sequence in a whole chunk */
    struct flusher flusher;

    struct buffer scratch;
};

/* `mask` is the source's setting. The three arguments outlive the writer. */
void journal_writer_init(struct journal_writer *writer, struct journal *journal,
                         const char *source_id, const cJSON *mask);
/* Opens the file if need be, and drops whatever is not durable. It starts each
 * use of the writer. */
MUST_CHECK struct error *journal_rewind(struct journal_writer *writer);
void journal_writer_close(struct journal_writer *writer);

/* Stores a gap that holds until journal_reset, in `state.gap`. */
MUST_CHECK struct error *journal_halt(struct journal_writer *writer, const char *reason);
/* Forgets that, the position and the note. */
MUST_CHECK struct error *journal_reset(struct journal_writer *writer);

/* Fails with the code MASK_CHANGED, and the detail `change`, if `relation` may have moved a masked
 * value out from under its mask, and the operator has not accepted that. */
MUST_CHECK struct error *journal_guard_mask(const struct journal_writer *writer,
                                            const struct relation *relation);
/* Stores such a change, for journal_accept to confirm. */
MUST_CHECK struct error *journal_refuse(struct journal_writer *writer, const char *change);
MUST_CHECK struct error *journal_accept(struct journal_writer *writer);

/* Between the writer's own files. */

/* Queues a row of `relations` for the next flush. */
void journal_queue_relation(struct journal_writer *writer, struct relation *relation, bool dropped);
MUST_CHECK struct error *journal_load_tables(struct journal_writer *writer);
void journal_free_tables(struct journal_writer *writer);
