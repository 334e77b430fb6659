/* How a feed starts and stops. It loads its webhooks and subscribers before it serves, and lets its
 * tasks end before it closes them. */
#pragma once

#include "runtime/entry/entry.h"

void feed_start(struct entry *entry);
void feed_stop(struct entry *entry);
