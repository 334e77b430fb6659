/* When to read the link. The server makes one send() for each row, and that is what limits it. A
 * send is cheapest when it wakes no reader, and cheaper still while the receive window is shut: it
 * then only appends to the server's queue. So a reader that is behind keeps the window small and
 * reads in rare gulps. One that has caught up never waits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pg_pacing {
    int pause_us; /* the longest that this link can queue rows for */
    bool behind;
    size_t typical_size; /* of recent messages */
};

/* Before the stream starts. */
void pg_pacing_init(struct pg_pacing *pacing, int socket);

/* A message was sent `age_us` after its transaction committed; 0 when the server has no more. */
void pg_pacing_observe(struct pg_pacing *pacing, int64_t age_us, size_t size);
/* Whether to leave the socket alone for a moment when it is dry. */
bool pg_pacing_pauses(const struct pg_pacing *pacing);
void pg_pacing_pause(const struct pg_pacing *pacing);
/* How long committed events may wait for others to share their sync. */
int pg_pacing_group_ms(const struct pg_pacing *pacing);
