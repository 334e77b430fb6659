/* API keys: who a request is from, and what it may do. */
#pragma once

#include "consumers/feed/feed.h"
#include "runtime/http/token.h"

struct key {
    struct feed *feed;
    const char *id;
    cJSON *capabilities;
    const char *site; /* ALL_SITES only in a feed of all sites */
    char *actor;      /* for the audit log */
    struct permissions *permissions;
    bool reads; /* some collection */
    struct token token;
    struct list link;
};

/* The feed's `api_keys`, and an `admin` key for each of its server's operators that may act. */
void keys_create(struct feed *feed);
void keys_destroy(struct feed *feed);

#define KEY_OF(member) CONTAINER_OF(member, struct key, link)

/* Finds the key of a request's token and site among the feeds of its server. Tokens are compared in
 * constant time. A site that does not exist is refused like any other that the key lacks. */
MUST_CHECK struct error *keys_identify(const struct http_request *request, const struct key **key,
                                       const char **site);
/* Whether the request's token manages every site of every feed on its server. */
MUST_CHECK struct error *keys_check_operator(const struct http_request *request);

/* Whether its token manages every site of every feed on its source. Only then may it see why the
 * source or the feed failed, which can name any site's tables. */
bool key_operates_source(const struct key *key);
/* The refusal for a key whose feed is not running. */
struct error *key_unavailable(const struct key *key);

bool key_manages(const struct key *key);
MUST_CHECK struct error *key_check_manages(const struct key *key);
/* Whether it may read each of a JSON list of collections; every collection, for NULL
 * or an empty list. */
MUST_CHECK struct error *key_check_reads(const struct key *key, const cJSON *collections);
