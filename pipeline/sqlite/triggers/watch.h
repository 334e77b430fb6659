/* Waits for writes to a database's files. They are only a reason to look: in WAL mode a commit
 * becomes visible some time after its last write, through shared memory, which raises no event. */
#pragma once

#include "runtime/loop/interrupt.h"

struct watch {
    int fd;
    char *name; /* of the database, without its folder */
};

/* Close it either way. */
MUST_CHECK struct error *watch_open(struct watch *watch, const char *path);
/* Waits at most `timeout_ms`, and sets `*written` to whether there was a write
 * since the last call. */
MUST_CHECK struct error *watch_wait(struct watch *watch, const struct interrupt *interrupt,
                                    int timeout_ms, bool *written);
void watch_close(struct watch *watch);
