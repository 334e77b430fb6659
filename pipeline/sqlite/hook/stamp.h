/* SQLite tells a connection of other connections' writes only while it is open. So when the host
 * closes a database, or has not written to it for a while, it notes the sizes and times of its
 * files in the state directory. If they are different at the next start, something else has
 * written. A host that crashes just after a write of its own leaves no stamp, but a tally
 * (tally.h). */
#pragma once

#include "runtime/base/error.h"

/* Call it only when the WAL of the database at `path` is empty. Otherwise a mere reader could
 * checkpoint it, and change the files. */
MUST_CHECK struct error *stamp_save(const char *tag, const char *path);

enum stamp_verdict { STAMP_MISSING, STAMP_FITS, STAMP_OUTDATED };

enum stamp_verdict stamp_compare(const char *tag, const char *path);
/* Before the host writes to the database again. */
void stamp_remove(const char *tag);
