#include "modules/cdc/postgres/pacing.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    BEHIND_US = 100000,
    NEAR_ROUND_TRIP_US = 150, /* beyond it, a small window would limit the link itself */
    WINDOW_BYTES = 32 * 1024,
    NEAR_PAUSE_US = 8000,
    UNIX_PAUSE_US = 300, /* its queue holds only some 250 rows */
    LARGE_BYTES = 2048,  /* such rows fill a queue before a pause ends, and gain nothing */
    GROUP_MS = 50,
};

void pg_pacing_init(struct pg_pacing *pacing, int socket) {
    struct tcp_info link = {0};
    socklen_t size = sizeof link;
    const int window = WINDOW_BYTES;
    *pacing = (struct pg_pacing){0};
    if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &link, &size) != 0)
        pacing->pause_us = UNIX_PAUSE_US;
    else if (link.tcpi_min_rtt <= NEAR_ROUND_TRIP_US &&
             setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &window, sizeof window) == 0)
        pacing->pause_us = NEAR_PAUSE_US;
}

void pg_pacing_observe(struct pg_pacing *pacing, int64_t age_us, size_t size) {
    pacing->behind = age_us > BEHIND_US;
    pacing->typical_size = (pacing->typical_size * 15 + size) / 16;
}

bool pg_pacing_pauses(const struct pg_pacing *pacing) {
    return pacing->behind && pacing->pause_us && pacing->typical_size < LARGE_BYTES;
}

void pg_pacing_pause(const struct pg_pacing *pacing) {
    usleep((useconds_t)pacing->pause_us);
}

int pg_pacing_group_ms(const struct pg_pacing *pacing) {
    return pacing->behind ? GROUP_MS : 0;
}
