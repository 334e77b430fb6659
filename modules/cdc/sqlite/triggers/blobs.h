/* sqlite3_blob_write fires no trigger. It cannot change a BLOB's size either, so an application
 * first stores zeros and then fills them in. The replay notes where it meets such zeros. */
#pragma once

#include "modules/cdc/sqlite/relay.h"

/* Between rounds: has a table backfilled if those zeros have since changed with no trigger fired.
 * Their rows must not have been pruned. It clears the notes. */
MUST_CHECK struct error *blobs_recheck(struct relay *relay);
