/* When to read the link. The server makes one send() for each row, and that is what limits it.
 * While the receive window is shut, a send only appends to the server's queue and costs a fraction.
 * So a reader that is behind keeps the window small and reads in rare gulps. One that has caught up
 * never waits. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct pg_pacing {
    int pause_ms; /* 0 on a link that pauses would slow down */
    bool behind;
};

/* Before the stream starts. */
void pg_pacing_init(struct pg_pacing *pacing, int socket);
/* A message was sent this long after its transaction committed; 0 when the server has no more. */
void pg_pacing_observe(struct pg_pacing *pacing, int64_t age_us);
/* How long to leave the socket alone now that it is dry. */
int pg_pacing_pause_ms(const struct pg_pacing *pacing);
/* How long committed events may wait for others to share their sync. */
int pg_pacing_group_ms(const struct pg_pacing *pacing);
