/* What a driver keeps in the journal about each table of its database. Unlike the note, a
 * fingerprint is written only when it changes. For the capture thread, as writer.h. */
#pragma once

#include "pipeline/journal/writer.h"

/* Between transactions, or just before a commit: the next flush stores the last one that was set.
 * Empty `data` deletes it; journal_reset does not. */
void journal_set_fingerprint(struct journal_writer *writer, uint64_t table_id, struct slice data);

typedef struct error *fingerprint_fn(void *data, uint64_t table_id, struct slice fingerprint);
/* Calls `each` for those that have been flushed. */
MUST_CHECK struct error *journal_each_fingerprint(struct journal_writer *writer,
                                                  fingerprint_fn *each, void *data);
