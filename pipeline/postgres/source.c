#include "pipeline/postgres/source.h"

#include <openssl/sha.h>

uint32_t pg_digest(const char *text) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)text, strlen(text), digest);
    struct bytes in = bytes_of((struct slice){(const char *)digest, sizeof digest});
    return bytes_u32(&in);
}

uint64_t pg_lsn(const char *text) {
    char *slash;
    uint64_t high = strtoul(text ? text : "", &slash, 16);
    return *slash == '/' ? high << 32 | strtoul(slash + 1, NULL, 16) : 0;
}

uint64_t pg_distance(uint64_t from, uint64_t to) {
    return from && to > from ? to - from : 0;
}

struct error *pg_run(struct pg_connection *connection, PGresult **result, struct buffer *sql) {
    struct error *error = pg_query(connection, result, buffer_text(sql), NULL);
    buffer_free(sql);
    return error;
}

struct error *pg_source_queries(struct pg_source *source, const struct interrupt *interrupt) {
    if (!source->queries)
        TRY(pg_connect(source->config, PG_FOR_CAPTURE, interrupt, &source->queries));
    source->queries->interrupt = interrupt;
    return pg_alive(source->queries) ? NULL : pg_reconnect(source->queries);
}
