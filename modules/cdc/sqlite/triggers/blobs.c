#include "modules/cdc/sqlite/triggers/blobs.h"

#include "modules/cdc/sqlite/outbox.h"

#define GUARD_PREFIX "moontail_%s_no_blob_writes_"

enum { MOST_INDEXED_ROWS = 100000 };

static bool declares_blob(const struct relation *relation) {
    for (size_t i = 0; i < relation->column_count; i++) {
        if (strcasestr(relation->columns[i].type, "BLOB"))
            return true;
    }
    return false;
}

/* Making the index reads the whole table while the application waits, so a large table gets none.
 * Neither does a mere look at the file change what the application can do. */
struct error *blobs_forbid_writes(sqlite3 *handle, const char *tag, const struct table *table) {
    if (table->without_rowid || !declares_blob(table->relation) ||
        text_has_prefix(tag, TEMPORARY_TAG))
        return NULL;
    const char *name = table->relation->table;
    bool is_spared;
    TRY(query_exists(handle, &is_spared,
                     "SELECT 1 FROM pragma_index_list(%Q, 'main') WHERE name GLOB 'moontail_%s_*' "
                     "UNION ALL SELECT * FROM (SELECT 1 FROM main.\"%w\" LIMIT 1 OFFSET %d)",
                     name, tag, name, MOST_INDEXED_ROWS));
    if (is_spared)
        return NULL;
    int64_t last; /* they are numbered, since a table's name would clash after a rename */
    TRY(query_integer(handle, &last,
                      "SELECT max(0 + replace(name, '" GUARD_PREFIX "', '')) "
                      "FROM main.sqlite_schema WHERE name GLOB '" GUARD_PREFIX "*'",
                      tag, tag));
    return query_run(handle, "CREATE INDEX main." GUARD_PREFIX "%lld ON \"%w\" (0) WHERE 0", tag,
                     (long long)last + 1, name);
}
