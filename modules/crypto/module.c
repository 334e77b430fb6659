/* require("crypto"), on libcrypto. */
#include "runtime/entry/module.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include "runtime/script/binding.h"
#include "runtime/script/errors.h"

enum { MAX_RANDOM_BYTES = 1 << 20 };

/* Results pass through this, so that nothing leaks when the script has no memory for them. */
static struct buffer scratch;

static int push_scratch(lua_State *L) {
    binding_push_bytes(L, buffer_slice(&scratch));
    buffer_clear(&scratch);
    return 1;
}

static int push_encoded(lua_State *L, void (*encode)(struct buffer *out, struct slice bytes),
                        struct slice bytes) {
    buffer_clear(&scratch);
    encode(&scratch, bytes);
    return push_scratch(L);
}

/* In the encoding that the argument at `option` names. */
static int push_digest(lua_State *L, int option, const unsigned char *digest, size_t size) {
    static const char *const names[] = {"hex", "base64", "binary", NULL};
    int encoding = luaL_checkoption(L, option, "hex", names);
    struct slice bytes = {(const char *)digest, size};
    if (encoding < 2)
        return push_encoded(L, encoding ? buffer_put_base64 : buffer_put_hex, bytes);
    binding_push_bytes(L, bytes);
    return 1;
}

static int raise_failure(lua_State *L, const char *what) {
    return errors_raise(L, error_new(ERROR_INTERNAL, "OpenSSL could not make %s", what));
}

static int sha256(lua_State *L) {
    struct slice data = binding_check_bytes(L, 1);
    unsigned char digest[EVP_MAX_MD_SIZE];
    size_t size;
    if (!EVP_Q_digest(NULL, "SHA256", NULL, data.data, data.size, digest, &size))
        return raise_failure(L, "a hash");
    return push_digest(L, 2, digest, size);
}

static int hmac_sha256(lua_State *L) {
    struct slice key = binding_check_bytes(L, 1), data = binding_check_bytes(L, 2);
    unsigned char digest[EVP_MAX_MD_SIZE];
    size_t size;
    if (!EVP_Q_mac(NULL, "HMAC", NULL, "SHA256", NULL, key.data, key.size,
                   (const unsigned char *)data.data, data.size, digest, sizeof digest, &size))
        return raise_failure(L, "an HMAC");
    return push_digest(L, 3, digest, size);
}

static int constant_time_compare(lua_State *L) {
    struct slice a = binding_check_bytes(L, 1), b = binding_check_bytes(L, 2);
    lua_pushboolean(L, a.size == b.size && CRYPTO_memcmp(a.data, b.data, a.size) == 0);
    return 1;
}

static int random_bytes(lua_State *L) {
    lua_Integer count = luaL_checkinteger(L, 1);
    luaL_argcheck(L, count >= 0 && count <= MAX_RANDOM_BYTES, 1, "expected 0 to 1048576");
    luaL_Buffer bytes;
    if (RAND_bytes((unsigned char *)luaL_buffinitsize(L, &bytes, (size_t)count), (int)count) != 1)
        return raise_failure(L, "random bytes");
    luaL_pushresultsize(&bytes, (size_t)count);
    return 1;
}

static int base64_encode(lua_State *L) {
    return push_encoded(L, buffer_put_base64, binding_check_bytes(L, 1));
}

static int base64_decode(lua_State *L) {
    struct slice text = binding_check_bytes(L, 1);
    buffer_clear(&scratch);
    if (!buffer_put_unbase64(&scratch, text))
        return errors_fail(L, error_new(ERROR_INVALID, "the text is not base64"));
    return push_scratch(L);
}

static int open_crypto(lua_State *L) {
    static const luaL_Reg functions[] = {{"sha256", sha256},
                                         {"constant_time_compare", constant_time_compare},
                                         {"random_bytes", random_bytes},
                                         {NULL, NULL}};
    static const luaL_Reg hmac[] = {{"sha256", hmac_sha256}, {NULL, NULL}};
    static const luaL_Reg base64[] = {
        {"encode", base64_encode}, {"decode", base64_decode}, {NULL, NULL}};
    luaL_newlib(L, functions);
    luaL_newlib(L, hmac);
    lua_setfield(L, -2, "hmac");
    luaL_newlib(L, base64);
    lua_setfield(L, -2, "base64");
    return 1;
}

const struct module crypto_module = {.name = "crypto", .open = open_crypto};
