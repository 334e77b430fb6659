#include "consumers/feed/webhook/address.h"

#include <arpa/inet.h>
#include <string.h>

static const char *const PRIVATE_RANGES[] = {
    "0.0.0.0/8",       "10.0.0.0/8",     "100.64.0.0/10", "127.0.0.0/8",    "169.254.0.0/16",
    "172.16.0.0/12",   "192.0.0.0/24",   "192.0.2.0/24",  "192.168.0.0/16", "198.18.0.0/15",
    "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",   "2001::/23",      "2001:db8::/32",
};

enum { MAPPED_BITS = 96 };

static void map_ipv4(uint8_t bytes[16], const void *ipv4) {
    uint8_t mapped[16] = {[10] = 0xff, [11] = 0xff};
    memcpy(mapped + 12, ipv4, 4);
    memcpy(bytes, mapped, sizeof mapped);
}

bool address_range_parse(const char *text, struct address_range *range) {
    char host[INET6_ADDRSTRLEN] = "";
    size_t size = strcspn(text, "/");
    if (size >= sizeof host)
        return false;
    memcpy(host, text, size);
    unsigned implied = 0;
    if (inet_pton(AF_INET, host, range->bytes) == 1) {
        map_ipv4(range->bytes, range->bytes);
        implied = MAPPED_BITS;
    } else if (inet_pton(AF_INET6, host, range->bytes) != 1) {
        return false;
    }
    range->bits = 128;
    if (!text[size])
        return true;
    const char *digits = text + size + 1;
    size_t count = strspn(digits, "0123456789");
    range->bits = implied + (unsigned)strtoul(digits, NULL, 10);
    return count >= 1 && count <= 3 && !digits[count] && range->bits <= 128;
}

static bool within(const uint8_t bytes[16], const char *text) {
    struct address_range range;
    if (!address_range_parse(text, &range))
        return false;
    unsigned whole = range.bits / 8, rest = range.bits % 8;
    return memcmp(bytes, range.bytes, whole) == 0 &&
           (!rest || (bytes[whole] ^ range.bytes[whole]) >> (8 - rest) == 0);
}

static bool is_public(const uint8_t bytes[16]) {
    for (size_t i = 0; i < COUNT_OF(PRIVATE_RANGES); i++)
        if (within(bytes, PRIVATE_RANGES[i]))
            return false;
    return within(bytes, "0.0.0.0/0") || within(bytes, "2000::/3");
}

bool address_allowed(const struct sockaddr *address, const cJSON *allowed) {
    uint8_t bytes[16];
    if (address->sa_family == AF_INET)
        map_ipv4(bytes, &((const struct sockaddr_in *)address)->sin_addr);
    else if (address->sa_family == AF_INET6)
        memcpy(bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof bytes);
    else
        return false;
    /* NAT64 and 6to4 addresses lead to the IPv4 address inside them. */
    if (within(bytes, "64:ff9b::/96"))
        map_ipv4(bytes, bytes + 12);
    else if (within(bytes, "2002::/16"))
        map_ipv4(bytes, bytes + 2);
    CONFIG_EACH (range, allowed) {
        if (within(bytes, range->valuestring))
            return true;
    }
    return is_public(bytes);
}
