/* Any bytes as a journal's blob, both as they are and behind a valid checksum: reading them stays
 * in bounds, and every change that comes out can be masked and written as JSON. */
#include <zstd.h>

#include "pipeline/event/change.h"
#include "pipeline/event/mask.h"
#include "pipeline/journal/format.h"

static struct relation *find_relation(void *data, uint64_t id) {
    struct relation **relations = data;
    return id < 2 ? relations[id] : NULL;
}

static void read_events(struct chunk *chunk) {
    struct buffer out = {0};
    struct buffer scratch = {0};
    struct chunk_cursor cursor;
    for (chunk_cursor_init(&cursor, chunk); chunk_next(&cursor); out.size = 0) {
        if (cursor.event.op > OP_SNAPSHOT)
            continue;
        struct event event = cursor.event;
        mask_event(&event, &scratch);
        change_write_json(&(struct json_writer){.out = &out},
                          &(struct origin){.source_id = "app:fuzz", .has_lsn = true}, &event);
    }
    buffer_free(&scratch);
    buffer_free(&out);
}

static void read_blob(struct slice blob, struct relation **relations) {
    static struct codec codec;
    struct journal_state state = {0};
    state_unpack(&codec, blob, &state);
    journal_state_free(&state);
    relation_release(relation_unpack(&codec, blob));

    struct chunk_builder builder = {0};
    uint64_t first = 0;
    chunk_unpack(&codec, blob, find_relation, relations, &builder, &first);
    chunk_use_relation(&builder, relations[0]);
    struct chunk *chunk = chunk_finish(&builder, first);
    read_events(chunk);
    chunk_release(chunk);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct relation *relations[2];
    for (uint32_t id = 0; id < COUNT_OF(relations); id++) {
        relations[id] = relation_create("public", "t");
        relations[id]->id = id;
        relation_add_column(relations[id], "id", "integer")->key = 1;
        relation_add_column(relations[id], "note", "text")->masked = id;
    }
    read_blob((struct slice){(const char *)data, size}, relations);

    struct buffer frame = {0};
    size_t bound = ZSTD_compressBound(size);
    frame.size = ZSTD_compress(buffer_reserve(&frame, bound), bound, data, size, 1);
    read_blob(buffer_slice(&frame), relations);
    buffer_free(&frame);
    relation_release(relations[0]);
    relation_release(relations[1]);
    return 0;
}
