/* Looks up what a table was like at some sequence number of a journal. */
#pragma once

#include "pipeline/journal/archive.h"

/* The definition that is in force after event `sequence`, as a relation that nothing shares yet.
 * It is NULL if no table has that name there. */
MUST_CHECK struct error *archive_find_table(struct archive *archive, const char *schema,
                                            const char *table, uint64_t sequence,
                                            struct relation **relation);
