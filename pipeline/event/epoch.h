/* A journal that is restored from a backup gives its next events the sequences that other events
 * had before, and nothing in it shows that this has happened. So each run of a source begins an
 * epoch with a random id, and a cursor names the epoch of its event.
 *
 * The epochs of each journal are known to the whole process. Any thread may use these. */
#pragma once

#include <stdint.h>

/* The events past sequence `after` belong to epoch `id`, until another begins. */
void epoch_begin(uint32_t journal, uint64_t after, uint64_t id);
/* 0 for a sequence from before the journal's first epoch. */
uint64_t epoch_of(uint32_t journal, uint64_t sequence);
/* A random id above `last`, so that cursors sort in the order of the journal. */
uint64_t epoch_new_id(uint64_t last);
