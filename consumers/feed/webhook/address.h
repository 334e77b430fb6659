/* The address guard: which addresses a webhook may connect to. These functions do no I/O. */
#pragma once

#include <sys/socket.h>

#include "runtime/base/error.h"
#include "runtime/entry/config.h"

/* IPv4 is held as IPv4-mapped IPv6. */
struct address_range {
    uint8_t bytes[16];
    unsigned bits;
};

/* Reads `10.0.0.0/8`, `fd00::/8`, or one address alone. */
bool address_range_parse(const char *text, struct address_range *range);

/* Whether `address` is public, or in one of `allowed`, a JSON list of ranges that may be NULL. */
bool address_allowed(const struct sockaddr *address, const cJSON *allowed);
