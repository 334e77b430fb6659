/* sqlite3_blob_write fires no trigger. It cannot change a BLOB's size either, so an application
 * first stores zeros and then fills them in. The replay notes each column in which it meets such
 * zeros, for one comparison with the outbox, and the last few rows, which are watched for good. */
#pragma once

#include "pipeline/sqlite/relay.h"

/* Between rounds: has a table backfilled if those zeros have since changed with no trigger fired.
 * The outbox must not have been pruned since the columns were noted. It clears those notes. */
MUST_CHECK struct error *blobs_recheck(struct relay *relay);
