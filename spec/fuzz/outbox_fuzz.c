/* Any bytes as a run of outbox records. The records are the same wherever the run is cut into
 * pieces, and their tables and rows are read within bounds. The first byte is a piece's size. */
#include <sys/param.h>

#include "data/value/value_json.h"
#include "pipeline/sqlite/lineage.h"
#include "pipeline/sqlite/outbox.h"

struct reading {
    struct buffer copy;
    struct relation *relation;
};

static struct error *read_record(void *data, enum outbox_kind kind, struct slice payload) {
    struct reading *reading = data;
    record_put(&reading->copy, kind, payload);
    if (kind == OUTBOX_CATALOG || kind == OUTBOX_BARE_CATALOG) {
        struct catalog_record catalog;
        bool is_whole = catalog_record_read(&catalog, payload, kind == OUTBOX_CATALOG);
        relation_release(reading->relation);
        reading->relation =
            is_whole && catalog.tables.count ? relation_retain(catalog.tables.items[0]) : NULL;
        catalog_record_free(&catalog);
    } else if (reading->relation) {
        struct buffer text = {0};
        row_write_json(&(struct json_writer){.out = &text}, reading->relation, payload);
        buffer_free(&text);
    }
    return NULL;
}

static struct buffer read_run(struct slice run, size_t piece_size) {
    struct reading reading = {0};
    struct buffer records = {0};
    for (size_t at = 0; at < run.size; at += piece_size) {
        buffer_put(&records, run.data + at, MIN(piece_size, run.size - at));
        error_free(records_consume(&records, read_record, &reading));
    }
    buffer_free(&records);
    relation_release(reading.relation);
    return reading.copy;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0)
        return 0;
    struct slice run = {(const char *)data + 1, size - 1};
    struct buffer whole = read_run(run, size), cut = read_run(run, data[0] + 1U);
    if (!slice_equal(buffer_slice(&whole), buffer_slice(&cut)))
        abort();
    buffer_free(&whole);
    buffer_free(&cut);
    return 0;
}
