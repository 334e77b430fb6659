#include "pipeline/journal/versions.h"

struct lookup {
    struct archive *archive;
    struct relation *relation;
};

static struct error *take_version(const struct store_row *row, void *data) {
    struct lookup *lookup = data;
    if (row->values[0].type == STORE_NULL)
        return NULL;
    lookup->relation = relation_unpack(&lookup->archive->codec, row_bytes(row, 0));
    return lookup->relation
               ? NULL
               : store_damaged(lookup->archive->store, "a table's definition fails its checks");
}

struct error *archive_find_table(struct archive *archive, const char *schema, const char *table,
                                 uint64_t sequence, struct relation **relation) {
    TRY(archive_connect(archive));
    struct lookup lookup = {.archive = archive};
    struct error *error = store_each(archive->store, take_version, &lookup,
                                     "SELECT data FROM relations WHERE name = json_array(?, ?)"
                                     " AND sequence <= ? ORDER BY id DESC LIMIT 1",
                                     "tti", schema, table, (int64_t)sequence);
    *relation = lookup.relation;
    return error;
}
