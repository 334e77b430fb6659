#include "pipeline/journal/fingerprints.h"

#include "pipeline/journal/writer_private.h"

void journal_set_fingerprint(struct journal_writer *writer, uint64_t table_id, struct slice data) {
    flusher_set_fingerprint(&writer->flusher, table_id, data);
    writer->state_changed = true;
}

struct visit {
    fingerprint_fn *each;
    void *data;
};

static struct error *visit_row(const struct store_row *row, void *data) {
    const struct visit *visit = data;
    return visit->each(visit->data, (uint64_t)row_integer(row, 0), row_bytes(row, 1));
}

/* journal_rewind has checked the rows against their total. */
struct error *journal_each_fingerprint(struct journal_writer *writer, fingerprint_fn *each,
                                       void *data) {
    TRY(flusher_wait(&writer->flusher));
    return store_each(writer->file.store, visit_row, &(struct visit){each, data},
                      "SELECT table_id, data FROM fingerprints ORDER BY table_id", "");
}
