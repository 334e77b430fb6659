/* Letters in the state store. Their changes are committed with the checkpoint that passes them.
 *
 *   changes = for each: varint number, sized record; an empty record removes the letter
 *   record  = sized relation, varint the relation's id, varint sequence, varint part, sized records
 *             of a chunk, byte flags, varint failures, zigzag time of the last, sized error */
#include "consumers/subscription/letters.h"

enum { MAY_BE_OUTAGE = 1, IS_TO_BLAME = 2, IS_REDRIVEN = 4 };

static void put_change(struct buffer *out, uint64_t number, struct slice record) {
    bytes_put_varint(out, number);
    bytes_put_sized(out, record);
}

void letters_note_removal(struct letters *letters, uint64_t number) {
    put_change(&letters->unsaved, number, (struct slice){0});
}

void letters_touch(struct letters *letters, const struct letter *letter) {
    const struct event *event = &letter->event;
    struct buffer relation = {0}, record = {0};
    relation_encode(event->relation, &relation);
    bytes_put_sized(&record, buffer_slice(&relation));
    bytes_put_varint(&record, event->relation->id);
    bytes_put_varint(&record, event->sequence);
    bytes_put_varint(&record, letter->part);
    bytes_put_sized(&record, buffer_slice(&event->chunk->records));
    buffer_put_byte(&record, (letter->may_be_outage ? MAY_BE_OUTAGE : 0) |
                                 (letter->is_to_blame ? IS_TO_BLAME : 0) |
                                 (letter->is_redriven ? IS_REDRIVEN : 0));
    bytes_put_varint(&record, letter->failures);
    bytes_put_signed(&record, letter->failed_us);
    bytes_put_sized(&record, slice_of(letter->error ? letter->error : ""));
    put_change(&letters->unsaved, letter->number, buffer_slice(&record));
    buffer_free(&relation);
    buffer_free(&record);
}

/* Letters in a row are mostly of one table, and then share its relation. */
struct last_relation {
    struct slice encoded;
    struct relation *relation;
};

static struct relation *take_relation(struct bytes *in, struct last_relation *last) {
    struct slice encoded = bytes_sized(in);
    uint32_t id = (uint32_t)bytes_varint(in);
    if (last->relation && last->relation->id == id && slice_equal(encoded, last->encoded))
        return last->relation;
    relation_release(last->relation);
    *last = (struct last_relation){encoded, relation_decode(encoded)};
    if (last->relation)
        last->relation->id = id;
    return last->relation;
}

static struct letter *take_letter(struct letters *letters, struct bytes in,
                                  struct last_relation *last) {
    struct relation *relation = take_relation(&in, last);
    uint64_t sequence = bytes_varint(&in), part = bytes_varint(&in);
    struct slice records = bytes_sized(&in);
    if (!relation || in.failed)
        return NULL;
    struct chunk_builder builder = {.chunk.count = 1};
    chunk_use_relation(&builder, relation);
    buffer_put(&builder.chunk.records, records.data, records.size);
    struct letter *letter = letters_adopt(letters, chunk_finish(&builder, sequence), part);
    if (!letter)
        return NULL;
    unsigned flags = bytes_u8(&in);
    letter->may_be_outage = flags & MAY_BE_OUTAGE;
    letter->is_to_blame = flags & IS_TO_BLAME;
    letter->is_redriven = flags & IS_REDRIVEN;
    letter->failures = bytes_varint(&in);
    letter->failed_us = bytes_signed(&in);
    struct slice error = bytes_sized(&in);
    letter->error = letter->failures ? text_format("%.*s", (int)error.size, error.data) : NULL;
    return letter;
}

bool letters_restore(struct letters *letters, struct slice stored) {
    struct last_relation last = {0};
    bool is_whole = true;
    for (struct bytes in = bytes_of(stored); bytes_left(&in);) {
        letters->last_number = bytes_varint(&in);
        struct letter *letter = take_letter(letters, bytes_of(bytes_sized(&in)), &last);
        if (letter)
            letter->number = letters->last_number;
        else
            letters_note_removal(letters, letters->last_number);
        is_whole &= letter != NULL;
    }
    relation_release(last.relation);
    return is_whole;
}

struct error *letters_store(struct store *store, const char *id, struct slice unsaved) {
    for (struct bytes in = bytes_of(unsaved); bytes_left(&in);) {
        int64_t number = (int64_t)bytes_varint(&in);
        struct slice record = bytes_sized(&in);
        TRY(record.size
                ? store_run(
                      store,
                      "INSERT INTO subscription_letters VALUES (?1, ?2, ?3, checksum(?1, ?2, ?3)) "
                      "ON CONFLICT (subscription, number) DO UPDATE "
                      "SET record = excluded.record, checksum = excluded.checksum",
                      "tib", id, number, record)
                : store_run(
                      store,
                      "DELETE FROM subscription_letters WHERE subscription = ?1 AND number = ?2",
                      "ti", id, number));
    }
    return NULL;
}

static struct error *read_letter(const struct store_row *row, void *stored) {
    put_change(stored, (uint64_t)row_integer(row, 0),
               row_integer(row, 2) ? row_bytes(row, 1) : (struct slice){0});
    return NULL;
}

struct error *letters_load(struct store *store, const char *id, struct buffer *stored) {
    return store_each(store, read_letter, stored,
                      "SELECT number, record, checksum = checksum(subscription, number, record) "
                      "FROM subscription_letters WHERE subscription = ?1 ORDER BY number",
                      "t", id);
}
