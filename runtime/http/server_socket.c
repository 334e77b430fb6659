#include "runtime/http/server_socket.h"

#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

/* Descriptors that connections leave for journals, databases and webhooks. */
enum { RESERVED_FILES = 256 };

static bool parse_host(char *host, int port, struct listen_address *address) {
    size_t size = strlen(host);
    if (size > 2 && host[0] == '[' && host[size - 1] == ']') {
        host[size - 1] = '\0';
        return uv_ip6_addr(host + 1, port, &address->v6) == 0;
    }
    if (strcmp(host, "localhost") == 0)
        return uv_ip4_addr("127.0.0.1", port, &address->v4) == 0;
    return uv_ip4_addr(size ? host : "0.0.0.0", port, &address->v4) == 0;
}

struct error *listen_address_parse(const char *text, struct listen_address *address) {
    const char *colon = strrchr(text, ':');
    if (colon) {
        char *end, *host = text_copy_n(text, (size_t)(colon - text));
        long port = strtol(colon + 1, &end, 10);
        bool valid = !*end && port > 0 && port <= 65535 && parse_host(host, (int)port, address);
        free(host);
        if (valid)
            return NULL;
    }
    return error_new(ERROR_INVALID,
                     "listen: \"%s\" is not an IP address and a port, such as 127.0.0.1:8080 or "
                     "[::1]:8080",
                     text);
}

bool listen_address_is_loopback(const struct listen_address *address) {
    if (address->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

struct error *listen_address_open(const struct listen_address *address, int *fd) {
    int family = address->any.sa_family, on = 1;
    *fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (*fd < 0)
        return error_from_errno("socket");
    socklen_t size = family == AF_INET6 ? sizeof address->v6 : sizeof address->v4;
    if (setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(*fd, &address->any, size) == 0 && listen(*fd, SOMAXCONN) == 0)
        return NULL;
    struct error *error = error_from_errno("bind");
    close(*fd);
    return error;
}

unsigned listen_connections_that_fit(unsigned wanted) {
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0)
        return wanted;
    rlim_t limit = files.rlim_cur;
    rlim_t room = limit > 2 * RESERVED_FILES ? limit - RESERVED_FILES : limit / 2;
    return room < wanted ? (unsigned)room : wanted;
}
