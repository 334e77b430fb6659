/* A link with a fixed delay between two network namespaces.
 *
 *   link_peer MICROSECONDS PID PID
 *
 * Makes a TUN device named `lan` in the namespace of each process, prints `ready`, and then passes
 * each packet to the other device after that time. The devices offload segmentation and checksums,
 * as a server's network card does, so a bulk transfer passes in packets of up to 64 KB. */
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { LARGEST_PACKET = 65 << 10, READS_PER_TURN = 64 };

struct packet {
    struct packet *next;
    int64_t due_ns;
    int device;
    size_t size;
    char data[];
};

/* Every packet waits equally long, so one queue serves both directions. */
static struct packet *first, **last = &first;

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int open_device(const char *pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/ns/net", pid);
    int space = open(path, O_RDONLY);
    if (space < 0 || setns(space, CLONE_NEWNET) != 0)
        err(1, "cannot enter %s", path);
    struct ifreq request = {.ifr_name = "lan", .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR};
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    if (device < 0 || ioctl(device, TUNSETIFF, &request) != 0 ||
        ioctl(device, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4) != 0)
        err(1, "cannot make a TUN device");
    return device;
}

static void receive(int from, int to, int64_t delay_ns) {
    static char data[LARGEST_PACKET];
    ssize_t size;
    for (int i = 0; i < READS_PER_TURN && (size = read(from, data, sizeof data)) > 0; i++) {
        struct packet *packet = malloc(sizeof *packet + (size_t)size);
        if (!packet)
            err(1, "cannot hold a packet");
        *packet =
            (struct packet){.due_ns = now_ns() + delay_ns, .device = to, .size = (size_t)size};
        memcpy(packet->data, data, packet->size);
        *last = packet;
        last = &packet->next;
    }
}

/* Returns the nanoseconds until the next packet is due, or a little under a second if none waits.
 */
static long send_due(void) {
    while (first) {
        struct packet *packet = first;
        int64_t wait_ns = packet->due_ns - now_ns();
        if (wait_ns > 0)
            return (long)wait_ns;
        if (write(packet->device, packet->data, packet->size) < 0)
            warn("dropped a packet");
        first = packet->next;
        free(packet);
    }
    last = &first;
    return 999999999;
}

int main(int count, char **arguments) {
    if (count != 4)
        errx(2, "usage: link_peer MICROSECONDS PID PID");
    int64_t delay_ns = strtoll(arguments[1], NULL, 10) * 1000;
    struct pollfd ends[] = {{.fd = open_device(arguments[2]), .events = POLLIN},
                            {.fd = open_device(arguments[3]), .events = POLLIN}};
    prctl(PR_SET_TIMERSLACK, 1);
    puts("ready");
    fflush(stdout);
    for (;;) {
        ppoll(ends, 2, &(struct timespec){.tv_nsec = send_due()}, NULL);
        for (int i = 0; i < 2; i++)
            if (ends[i].revents)
                receive(ends[i].fd, ends[1 - i].fd, delay_ns);
    }
}
