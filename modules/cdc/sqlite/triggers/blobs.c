#include "modules/cdc/sqlite/triggers/blobs.h"

#include "modules/cdc/sqlite/triggers/gate.h"
#include "modules/cdc/sqlite/triggers/recheck.h"

enum { PATIENCE_MS = 500 };

struct finding {
    const char *tag;
    const char *table;
};

static struct error *put_missed(sqlite3 *handle, void *data) {
    const struct finding *finding = data;
    return outbox_put_missed(handle, finding->tag, finding->table,
                             "a BLOB was written incrementally, which fires no trigger");
}

static struct error *recheck_zeros(struct relay *relay, const struct zeroed_column *zeroed) {
    const struct relation *relation =
        journal_relation(relay->capture->journal, "main", zeroed->table);
    if (!relation || zeroed->index >= relation->column_count || !relation_key(relation, 1))
        return NULL;
    struct recheck recheck = {relay->source->tag, zeroed->first_row, zeroed->table, relation, NULL};
    bool differs;
    struct error *error = recheck_column(relay->handle, &recheck, zeroed->index, &differs);
    if (error_has_code(error, "SQLITE_ERROR")) {
        error_free(error); /* a migration has just taken the table or the column away */
        return NULL;
    }
    if (error || !differs)
        return error;
    return gate_write(relay->handle, relay->capture->interrupt, PATIENCE_MS, true, put_missed,
                      &(struct finding){relay->source->tag, zeroed->table});
}

struct error *blobs_recheck(struct relay *relay) {
    for (size_t i = 0; i < relay->replay.zeroed_count; i++)
        TRY(recheck_zeros(relay, &relay->replay.zeroed[i]));
    replay_forget_zeros(&relay->replay);
    return NULL;
}
