/* Moves a store's contents from one back end to the other. */
#pragma once

#include "runtime/store/store.h"

/* Replaces the rows of every table of `to` with those of `from`, in one transaction. One of the two
 * is a file, and both have had the same migrations. After this, they can only be closed. */
MUST_CHECK struct error *store_copy(struct store *from, struct store *to);
