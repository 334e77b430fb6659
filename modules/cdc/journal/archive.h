/* A journal's file, for reading old events and removing them. An archive has its own connection,
 * serves one thread, and blocks. */
#pragma once

#include "modules/cdc/journal/format.h"
#include "modules/cdc/journal/journal.h"
#include "runtime/store/store.h"

/* Set `journal` in a zeroed archive; it connects when it is first used. */
struct archive {
    struct journal *journal;
    struct store *store;
    struct codec codec;
    struct relation **relations; /* by id, as they are needed */
    size_t relation_slots;
};

MUST_CHECK struct error *archive_connect(struct archive *archive);
void archive_close(struct archive *archive);

/* The chunk with the first event past `after`, which is below the head, from memory or the file.
 * Small stored chunks are joined into one. */
MUST_CHECK struct error *archive_load(struct archive *archive, uint64_t after,
                                      struct chunk **chunk);

/* The sequence before the first event committed at or after a time. */
MUST_CHECK struct error *archive_find_time(struct archive *archive, int64_t time_us,
                                           uint64_t *after);
/* As journal_verify. */
MUST_CHECK struct error *archive_verify(struct archive *archive,
                                        const struct transaction *transaction, bool *differs);

struct retention {
    int64_t stored_before_us; /* chunks stored before this go */
    uint64_t max_bytes;       /* and past this size, those up to `consumed` */
    uint64_t consumed;
};

/* Removes a bounded number of chunks, and sets `*more` if others may be due. */
MUST_CHECK struct error *archive_prune(struct archive *archive, const struct retention *retention,
                                       bool *more);
/* Reads the journal's tail and size from the file. */
MUST_CHECK struct error *archive_measure(struct archive *archive);

/* The error for a place before the tail. */
struct error *journal_expired(const struct journal *journal);
