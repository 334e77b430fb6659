/* Keeps a source's triggers in step with the application's schema. */
#pragma once

#include "modules/cdc/sqlite/relay.h"

/* Regenerates the triggers that no longer fit, with a gap in the outbox where they may have missed
 * a change, and sets the relay's schema version. It writes only if it has to. */
MUST_CHECK struct error *follow_schema(struct relay *relay, bool *has_reentrant);
/* Puts in the outbox what the triggers of reentrant tables have had no chance to, if anything. */
MUST_CHECK struct error *follow_catch_up(struct relay *relay);
