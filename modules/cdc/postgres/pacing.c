#include "modules/cdc/postgres/pacing.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

enum {
    BEHIND_US = 100000,
    NEAR_ROUND_TRIP_US = 150, /* beyond it, a small window would limit the link itself */
    WINDOW_BYTES = 32 * 1024,
    PAUSE_MS = 8,
    GROUP_MS = 50,
};

void pg_pacing_init(struct pg_pacing *pacing, int socket) {
    struct tcp_info link = {0};
    socklen_t size = sizeof link;
    const int window = WINDOW_BYTES;
    /* A Unix socket has no such information, and no queue on the server's side to fill. */
    bool paced = getsockopt(socket, IPPROTO_TCP, TCP_INFO, &link, &size) == 0 &&
                 link.tcpi_min_rtt <= NEAR_ROUND_TRIP_US &&
                 setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &window, sizeof window) == 0;
    *pacing = (struct pg_pacing){.pause_ms = paced ? PAUSE_MS : 0};
}

void pg_pacing_observe(struct pg_pacing *pacing, int64_t age_us) {
    pacing->behind = age_us > BEHIND_US;
}

int pg_pacing_pause_ms(const struct pg_pacing *pacing) {
    return pacing->behind ? pacing->pause_ms : 0;
}

int pg_pacing_group_ms(const struct pg_pacing *pacing) {
    return pacing->behind ? GROUP_MS : 0;
}
