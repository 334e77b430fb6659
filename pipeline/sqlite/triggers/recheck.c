#include "pipeline/sqlite/triggers/recheck.h"

#include "pipeline/sqlite/outbox.h"

struct error *recheck_column(sqlite3 *handle, const struct recheck *recheck, size_t index,
                             bool *differs) {
    const struct relation *relation = recheck->relation;
    sqlite3_str *key = sqlite3_str_new(NULL), *same_key = sqlite3_str_new(NULL);
    for (size_t i = 0; i < relation->column_count; i++) {
        if (!relation->columns[i].key)
            continue;
        sqlite3_str_appendf(key, "%sc%u", sqlite3_str_length(key) ? ", " : "", recheck->slots[i]);
        sqlite3_str_appendf(same_key, " AND present.\"%w\" = reported.c%u",
                            relation->columns[i].name, recheck->slots[i]);
    }
    unsigned slot = recheck->slots[index];
    struct error *error = query_exists(
        handle, differs,
        "SELECT 1 FROM (SELECT max(seq), %z AS value, %s FROM main." OUTBOX_TABLE_NAME
        "    WHERE seq >= %lld AND name = %Q AND kind IN (%d, %d) GROUP BY %s) AS reported"
        "  CROSS JOIN main.\"%w\" AS present WHERE present.\"%w\" IS NOT reported.value %z LIMIT 1",
        sqlite3_mprintf(slot ? "c%u" : "NULL", slot), sqlite3_str_value(key),
        NAMED(handle, recheck->tag), (long long)recheck->first_row, recheck->name, OUTBOX_INSERT,
        OUTBOX_UPDATE, sqlite3_str_value(key), relation->table, relation->columns[index].name,
        sqlite3_str_finish(same_key));
    sqlite3_free(sqlite3_str_finish(key));
    return error;
}
