/* The address guard's judgement. Nothing here opens a socket. */
#include <arpa/inet.h>
#include <stdio.h>

#include "consumers/feed/webhook/address.h"

static int failures;

static void expect(bool holds, const char *what, const char *subject) {
    if (!holds)
        fprintf(stderr, "%s: %s\n", what, subject);
    failures += !holds;
}

static bool judge(const char *text, const char *allowed_json) {
    struct sockaddr_in v4 = {.sin_family = AF_INET};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6};
    bool is_v4 = inet_pton(AF_INET, text, &v4.sin_addr) == 1;
    expect(is_v4 || inet_pton(AF_INET6, text, &v6.sin6_addr) == 1, "not an address", text);
    cJSON *allowed = cJSON_Parse(allowed_json);
    bool verdict =
        address_allowed(is_v4 ? (struct sockaddr *)&v4 : (struct sockaddr *)&v6, allowed);
    cJSON_Delete(allowed);
    return verdict;
}

static void refuses_what_is_not_public(void) {
    static const char *const addresses[] = {
        "0.0.0.0",
        "0.1.2.3",
        "10.0.0.0",
        "10.255.255.255",
        "100.64.0.1",
        "100.127.255.255",
        "127.0.0.1",
        "127.255.0.9",
        "169.254.0.1",
        "169.254.255.255",
        "172.16.0.0",
        "172.31.255.255",
        "192.0.0.8",
        "192.168.1.1",
        "198.19.0.1",
        "224.0.0.1",
        "240.0.0.1",
        "255.255.255.255",
        "::",
        "::1",
        "::127.0.0.1",
        "::ffff:127.0.0.1",
        "::ffff:10.1.2.3",
        "64:ff9b::10.1.2.3",
        "64:ff9b:1::1",
        "2002:7f00:1::",
        "2001::1",
        "2001:db8::1",
        "fc00::1",
        "fdff::1",
        "fe80::1",
        "fec0::1",
        "ff02::1",
    };
    for (size_t i = 0; i < COUNT_OF(addresses); i++)
        expect(!judge(addresses[i], "[]"), "allowed", addresses[i]);
    expect(!address_allowed(&(struct sockaddr){.sa_family = AF_UNIX}, NULL), "allowed", "AF_UNIX");
}

static void allows_the_public_neighbours_of_those(void) {
    static const char *const addresses[] = {
        "1.0.0.0",           "9.255.255.255", "11.0.0.0",        "100.63.255.255",
        "100.128.0.0",       "128.0.0.0",     "169.253.255.255", "172.15.255.255",
        "172.32.0.0",        "192.169.0.0",   "223.255.255.255", "::ffff:11.0.0.0",
        "64:ff9b::11.0.0.0", "2002:b00::",    "2001:200::1",     "2a00::1",
    };
    for (size_t i = 0; i < COUNT_OF(addresses); i++)
        expect(judge(addresses[i], "[]"), "refused", addresses[i]);
}

static void allows_exactly_the_listed_ranges(void) {
    static const struct {
        const char *address;
        bool allowed;
    } cases[] = {
        {"127.0.0.1", true},    {"::ffff:127.0.0.1", true}, {"127.0.0.2", false},
        {"::1", false},         {"10.15.255.255", true},    {"10.16.0.0", false},
        {"fd12::9", true},      {"fd13::9", false},         {"192.168.0.7", true},
        {"192.168.0.8", false},
    };
    const char *ranges = "[\"127.0.0.1/32\", \"10.0.0.0/12\", \"fd12::/16\", \"192.168.0.7\"]";
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        expect(judge(cases[i].address, ranges) == cases[i].allowed, "misjudged", cases[i].address);
    expect(!judge("::1", "[\"0.0.0.0/0\"]"), "an IPv4 range allowed", "::1");
}

static void refuses_malformed_ranges(void) {
    static const char *const texts[] = {
        "",
        "/8",
        "10.0.0/8",
        "10.0.0.0/",
        "10.0.0.0/33",
        "10.0.0.0/-1",
        "10.0.0.0/8x",
        "10.0.0.0/4294967304",
        "::/129",
        "localhost",
    };
    struct address_range range;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        expect(!address_range_parse(texts[i], &range), "parsed", texts[i]);
}

int main(void) {
    refuses_what_is_not_public();
    allows_the_public_neighbours_of_those();
    allows_exactly_the_listed_ranges();
    refuses_malformed_ranges();
    return failures != 0;
}
