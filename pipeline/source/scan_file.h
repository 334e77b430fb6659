/* The method for a table without a key. */
#pragma once

#include "pipeline/source/scan_method.h"

extern const struct scan_method scan_by_file;

/* The sequence at which a bookmark holds its subscription, or UINT64_MAX. */
uint64_t scan_file_limit(struct slice bookmark);
/* Removes the files that no scan has used for long, on the source's disk thread. */
void scan_file_sweep(void *source);
/* As scan_discard. */
void scan_file_discard(struct source *source, struct slice bookmark);
