/* What modules may ask of the host that they run in. */
#pragma once

#include "runtime/entry/entry.h"

/* An entry by its full id, or NULL. While a reload replaces one, this finds the old entry until the
 * new one is created, so an id never seems to vanish. */
struct entry *host_entry(const char *id);
/* The same for what a user typed: an id or a bare name. ERROR_NOT_FOUND names the nearest id. */
MUST_CHECK struct error *host_find_entry(const char *name, struct entry **entry);
/* The entries in manifest order; NULL past the last. */
struct entry *host_entry_at(size_t index);

/* Absolute paths that hold for the life of the host. Any thread may read them. */
const char *host_state_dir(void);
const char *host_manifest_dir(void);

/* Of the hosts that share a `state_url`, one leads. A standby has only its `http.server` entries,
 * and no state store. A host without a `state_url` always leads. Within one run of the program the
 * role only ever changes from standby to leader. */
enum host_role { HOST_LEADER, HOST_STANDBY };

enum host_role host_role(void);
/* NULL on a leader. On a standby, a retryable error with the code STANDBY that names the leader. */
struct error *host_standby_error(void);
/* Whether the host leads and has started its entries. A reload does not change that. */
bool host_is_serving(void);
