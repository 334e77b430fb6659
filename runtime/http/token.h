/* Bearer tokens. They are held as digests, so that comparing two takes constant time. */
#pragma once

#include <openssl/sha.h>

#include "runtime/http/server.h"

struct token {
    unsigned char digest[SHA256_DIGEST_LENGTH];
};

struct token token_of(const char *text);
/* Fails with the code UNAUTHORIZED if the request has none. */
MUST_CHECK struct error *token_of_request(const struct http_request *request, struct token *token);
bool token_equal(const struct token *a, const struct token *b);
