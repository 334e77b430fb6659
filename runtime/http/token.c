#include "runtime/http/token.h"

#include <openssl/crypto.h>
#include <strings.h>

#include "runtime/http/reply.h"

struct token token_of(const char *text) {
    struct token token;
    SHA256((const unsigned char *)text, strlen(text), token.digest);
    return token;
}

struct error *token_of_request(const struct http_request *request, struct token *token) {
    const char *text = http_request_header(request, "Authorization");
    if (!text || strncasecmp(text, "Bearer ", strlen("Bearer ")) != 0)
        return api_error("UNAUTHORIZED", "send the header Authorization: Bearer TOKEN");
    text += strlen("Bearer");
    *token = token_of(text + strspn(text, " "));
    return NULL;
}

bool token_equal(const struct token *a, const struct token *b) {
    return CRYPTO_memcmp(a->digest, b->digest, sizeof a->digest) == 0;
}
