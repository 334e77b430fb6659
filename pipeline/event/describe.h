/* How logs and errors name an event. */
#pragma once

#include "pipeline/event/event.h"

/* Describes the event for people: `the update of public.users {"id":7}`. */
void event_describe(struct buffer *out, const struct event *event);
