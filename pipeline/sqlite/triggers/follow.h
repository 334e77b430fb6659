/* Keeps a source's triggers in step with the application's schema. */
#pragma once

#include "pipeline/sqlite/relay.h"

/* Regenerates the triggers that no longer fit and an outbox that was dropped, puts a catalog in the
 * outbox, and sets the relay's schema version. It writes only if it has to. */
MUST_CHECK struct error *follow_schema(struct relay *relay);
