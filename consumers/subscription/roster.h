/* The ids of the subscriptions that have a checkpoint, kept in files beside the state store. A
 * subscription whose record has gone, alone or with the whole store, could otherwise not be told
 * from a new one. With a `state_url` it is empty, since another leader may have deleted any of
 * them. Any thread may use these. */
#pragma once

#include "runtime/base/error.h"

/* Only once the record is stored, or a crash would make a new subscription look like a lost one. */
MUST_CHECK struct error *roster_add(const char *id);
MUST_CHECK struct error *roster_remove(const char *id);
bool roster_has(const char *id);
void roster_each(void (*each)(void *data, const char *id), void *data);
