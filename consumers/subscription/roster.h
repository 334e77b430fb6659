/* The roster lists the ids of the subscriptions that have a checkpoint, in files beside the state
 * store. Without it, a subscription whose record has gone, alone or with the whole store, would
 * look like a new one. With a `state_url` the roster is empty, since another leader may have
 * deleted any subscription. Any thread may use these functions. */
#pragma once

#include "runtime/base/error.h"

/* Only once the record is stored, or a crash would make a new subscription look like a lost one. */
MUST_CHECK struct error *roster_add(const char *id);
MUST_CHECK struct error *roster_remove(const char *id);
bool roster_has(const char *id);
void roster_each(void (*each)(void *data, const char *id), void *data);
