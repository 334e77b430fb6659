/* The items that an operator has set aside, for as long as they could be read again. */
#include <inttypes.h>
#include <openssl/sha.h>

#include "consumers/subscription/engine.h"

/* A row has another cursor each time that it is read, so it is known by its contents. */
static char *row_digest(const struct event *row) {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)row->after.data, row->after.size, digest);
    struct buffer text = {0};
    buffer_put_hex(&text, (struct slice){(const char *)digest, sizeof digest});
    buffer_put_hex(&text, slice_of(row->relation->name));
    buffer_put_byte(&text, '.');
    return buffer_take(&text);
}

char *skipped_key(const struct event *event, uint64_t part) {
    return event->in_snapshot ? row_digest(event)
                              : text_format("%016" PRIx64 "-%" PRIx64 ".", event->sequence, part);
}

void skipped_remember(struct record *record, const char *key, bool is_row) {
    record_list_add(is_row ? &record->skipped_rows : &record->skipped_events, key);
}

bool skipped_includes(const struct record *record, const struct event *event, uint64_t part) {
    const char *list = event->in_snapshot ? record->skipped_rows : record->skipped_events;
    if (!list)
        return false;
    char *key = skipped_key(event, part);
    bool found = strstr(list, key);
    free(key);
    return found;
}

void skipped_forget_passed(struct record *record) {
    if (!record->skipped_events)
        return;
    uint64_t newest = strtoull(record->skipped_events + strlen("[\""), NULL, 16);
    if (checkpoint_read_point(record->checkpoint).sequence < newest)
        return;
    free(record->skipped_events);
    record->skipped_events = NULL;
}
