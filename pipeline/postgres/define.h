/* Makes a definition for the journal of what a RELATION message describes. pgoutput gives a table's
 * columns as they were at the change; the catalog, which is from later, adds what it leaves out. */
#pragma once

#include "pipeline/postgres/shapes.h"

/* Completes a shape and records it in the journal, inside the transaction that first uses it. */
MUST_CHECK struct error *pg_shape_define(struct pg_shapes *shapes, struct pg_shape *shape,
                                         struct pg_session *session,
                                         const struct transaction *transaction);
