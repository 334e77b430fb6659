#include "pipeline/sqlite/triggers/blobs.h"

#include "pipeline/sqlite/triggers/gate.h"
#include "pipeline/sqlite/triggers/recheck.h"

enum { MAX_WAIT_MS = 500 };

struct finding {
    struct relay *relay;
    cJSON *tables; /* the names of those with a BLOB that was filled in */
};

static void add_table(const struct finding *finding, const char *name) {
    if (!config_includes(finding->tables, name))
        cJSON_AddItemToArray(finding->tables, cJSON_CreateString(name));
}

/* A migration may have just taken the table or the column away. */
static struct error *unless_migrated(struct error *error) {
    if (!error_has_code(error, "SQLITE_ERROR"))
        return error;
    error_free(error);
    return NULL;
}

/* Rows without a key cannot be looked up, so their zeros are counted. */
static struct error *lacks_zeros(const struct relay *relay, const struct zeroed_column *zeroed,
                                 const char *column, bool *lacks) {
    int slot = (int)zeroed->index + 1;
    return query_exists(
        relay->handle, lacks,
        "SELECT 1 WHERE (SELECT count(*) FROM main.\"%w\" WHERE \"%w\" = zeroblob(length(\"%w\")))"
        "  < (SELECT sum(iif(kind IN (%d, %d), 1, -1)) FROM main." OUTBOX_TABLE_NAME
        "     WHERE seq >= %lld AND name = %Q AND c%d = zeroblob(length(c%d)))",
        zeroed->table, column, column, OUTBOX_INSERT, OUTBOX_UPDATE,
        NAMED(relay->handle, relay->source->tag), (long long)zeroed->first_row, zeroed->table, slot,
        slot);
}

static struct error *check_column(const struct finding *finding,
                                  const struct zeroed_column *zeroed) {
    const struct relay *relay = finding->relay;
    const struct relation *relation =
        journal_relation(relay->capture->journal, "main", zeroed->table);
    if (!relation || zeroed->index >= relation->column_count)
        return NULL;
    struct recheck recheck = {relay->source->tag, zeroed->first_row, zeroed->table, relation, NULL};
    bool differs = false;
    TRY(unless_migrated(
        relation_key(relation, 1)
            ? recheck_column(relay->handle, &recheck, zeroed->index, &differs)
            : lacks_zeros(relay, zeroed, relation->columns[zeroed->index].name, &differs)));
    if (differs)
        add_table(finding, zeroed->table);
    return NULL;
}

static struct error *is_filled(sqlite3 *handle, const struct relation *table, const char *column,
                               struct slice key, bool *filled) {
    sqlite3_str *same_key = sqlite3_str_new(NULL);
    for (size_t i = 0; i < table->column_count; i++)
        if (table->columns[i].key)
            sqlite3_str_appendf(same_key, " AND t.\"%w\" IS ?", table->columns[i].name);
    sqlite3_stmt *statement;
    TRY(query_prepare(
        handle, &statement,
        "SELECT 1 FROM main.\"%w\" AS t WHERE t.\"%w\" <> zeroblob(length(t.\"%w\")) %z",
        table->table, column, column, sqlite3_str_finish(same_key)));
    struct bytes in = bytes_of(key);
    for (int i = 1; bytes_left(&in) && !in.failed; i++)
        sqlite_bind_value(statement, i, value_read(&in));
    int result = sqlite3_step(statement);
    *filled = result == SQLITE_ROW;
    struct error *error = sqlite_check(handle, result);
    sqlite3_finalize(statement);
    return error;
}

static bool is_unexplained(const struct relay *relay, const struct zeroed_row *row) {
    return row->filled_at && row->filled_at <= relay->position;
}

static struct error *check_row(const struct finding *finding, struct zeroed_row *row, int64_t end) {
    const struct relay *relay = finding->relay;
    const struct relation *table = journal_relation_by_id(relay->capture->journal, row->table_id);
    for (size_t i = 0; table && i < table->column_count && !row->filled_at; i++) {
        bool filled = false;
        if (table->columns[i].id == row->column_id)
            TRY(unless_migrated(is_filled(relay->handle, table, table->columns[i].name,
                                          buffer_slice(&row->key), &filled)));
        row->filled_at = filled ? end : 0;
    }
    if (table && is_unexplained(relay, row))
        add_table(finding, table->table);
    return NULL;
}

static struct error *check_all(const struct finding *finding) {
    struct relay *relay = finding->relay;
    struct replay *replay = &relay->replay;
    int64_t end;
    TRY(outbox_end(relay->handle, relay->source->tag, &end));
    for (size_t i = 0; i < replay->zeroed_count; i++)
        TRY(check_column(finding, &replay->zeroed[i]));
    for (size_t i = 0; i < replay->zeroed_rows.count; i++)
        TRY(check_row(finding, &replay->zeroed_rows.items[i], end));
    return NULL;
}

static struct error *put_missed(sqlite3 *handle, void *data) {
    const struct finding *finding = data;
    CONFIG_EACH (table, finding->tables) {
        TRY(outbox_put_missed(handle, finding->relay->source->tag, table->valuestring,
                              "a BLOB was written incrementally, which fires no trigger"));
    }
    return NULL;
}

/* Stops watching what was filled in, in the tables that have just been reported. Their backfills
 * will bring those values. */
static void forget_reported(const struct finding *finding) {
    struct replay *replay = &finding->relay->replay;
    replay_forget_zeros(replay);
    for (size_t i = replay->zeroed_rows.count; i--;) {
        const struct zeroed_row *row = &replay->zeroed_rows.items[i];
        const struct relation *table =
            journal_relation_by_id(replay->capture->journal, row->table_id);
        if (!table || (row->filled_at && config_includes(finding->tables, table->table)))
            zeroed_rows_remove(&replay->zeroed_rows, i);
    }
}

struct error *blobs_recheck(struct relay *relay) {
    TRY(sqlite_exec(relay->handle, "BEGIN"));
    struct finding finding = {relay, cJSON_CreateArray()};
    struct error *error = query_finish(relay->handle, unless_migrated(check_all(&finding)));
    if (!error && finding.tables->child)
        error = gate_write(relay->handle, relay->capture->interrupt, MAX_WAIT_MS, true, put_missed,
                           &finding);
    if (!error)
        forget_reported(&finding);
    cJSON_Delete(finding.tables);
    return error;
}
