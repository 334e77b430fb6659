/* SQLite tells a connection of other connections' writes only while it is open. So when the host
 * closes a database, it notes the sizes and times of its files in the state directory. If they are
 * different at the next start, something else has written. A host that crashes leaves no stamp. */
#pragma once

#include "runtime/base/error.h"

/* After the source's last connection to the database at `path` has closed. */
MUST_CHECK struct error *stamp_save(const char *tag, const char *path);
/* Whether there is a stamp, and the files no longer fit it. */
bool stamp_is_outdated(const char *tag, const char *path);
/* Before the host writes to the database again. */
void stamp_remove(const char *tag);
