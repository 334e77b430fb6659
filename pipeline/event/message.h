/* A message that the application wrote into the database's log, as an OP_MESSAGE event. */
#pragma once

#include "pipeline/event/event.h"

struct message {
    struct slice prefix;
    struct slice content;
    bool transactional;
};

/* The table that every message names: pg_logical.message, which has no columns. Postgres reserves
 * such schemas, so no captured table has that name. It is never freed. */
struct relation *message_relation(void);
/* Appends the form that an event's `change` has. */
void message_encode(const struct message *message, struct buffer *out);
struct message message_of(const struct event *event);
