/* A lease tells other processes that its holder is alive. It is a numbered lock on the folder of a
 * file that they share, so it needs no file of its own, it ends when its holder does, and, unlike a
 * process id, it means the same in every container. Any thread may use these. */
#pragma once

#include <stdint.h>

#include "runtime/base/error.h"

/* Holds lease `number` beside the file at `path` until `*fd` is closed. */
MUST_CHECK struct error *lease_take(const char *path, uint32_t number, int *fd);
MUST_CHECK struct error *lease_is_held(const char *path, uint32_t number, bool *held);
