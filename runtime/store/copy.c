/* Postgres is read through a cursor, and what is queued for it is sent now and then, so a copy of
 * any size takes bounded memory. */
#include "runtime/store/copy.h"

enum { MOST_QUEUED_BYTES = 4 << 20, VALUE_OVERHEAD_BYTES = 32 };

/* For each table: its name, and statements that empty it, read it and add a row. */
#define LIST_TABLES                                                                                \
    "SELECT t.name, 'DELETE FROM ' || t.name, "                                                    \
    "?1 || 'SELECT ' || group_concat(c.name) || ' FROM ' || t.name, "                              \
    "'INSERT INTO ' || t.name || ' (' || group_concat(c.name) || ') VALUES (' || "                 \
    "group_concat('?') || ')', 'FETCH 64 IN copied' "                                              \
    "FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table' "                    \
    "AND t.name NOT LIKE 'sqlite%' AND t.name <> 'moontail_migrations' GROUP BY t.name"

enum { NAME, CLEAR, SELECT, INSERT, FETCH, TEXT_COUNT };

struct copy {
    struct store *from, *to;
    /* A store finds a prepared statement by the address of its text, so none of these is freed
     * before the copy ends. */
    char **texts;
    size_t text_count;
    char **table; /* the texts of the one being copied */
    size_t rows, queued_bytes;
};

static struct error *add_table(const struct store_row *row, void *data) {
    struct copy *copy = data;
    copy->texts = memory_resize(copy->texts, copy->text_count + TEXT_COUNT, sizeof *copy->texts);
    for (int i = 0; i < TEXT_COUNT; i++)
        copy->texts[copy->text_count++] = text_copy(row_text(row, i));
    return NULL;
}

/* SQLite lets one column hold both text and blobs, and Postgres does not. */
static struct error *copy_row(const struct store_row *row, void *data) {
    struct copy *copy = data;
    struct store_row values = {.count = row->count};
    for (int i = 0; i < row->count; i++) {
        values.values[i] = row->values[i];
        if (store_is_remote(copy->to) && row->values[i].type >= STORE_TEXT)
            values.values[i].type = STORE_UNTYPED;
        copy->queued_bytes += row_bytes(row, i).size + VALUE_OVERHEAD_BYTES;
    }
    copy->rows++;
    TRY(store_execute(copy->to, NULL, NULL, copy->table[INSERT], &values));
    if (copy->queued_bytes < MOST_QUEUED_BYTES)
        return NULL;
    copy->queued_bytes = 0;
    return store_each(copy->to, row_read_integers, &(int64_t){0}, "SELECT 1", "");
}

static struct error *fetch_rows(struct store *from, void *data) {
    struct copy *copy = data;
    TRY(store_run(from, copy->table[SELECT], ""));
    for (size_t before = SIZE_MAX; before != copy->rows;) {
        before = copy->rows;
        TRY(store_each(from, copy_row, copy, copy->table[FETCH], ""));
    }
    return NULL;
}

static struct error *copy_table(struct copy *copy) {
    TRY(store_run(copy->to, copy->table[CLEAR], ""));
    return store_is_remote(copy->from)
               ? store_transact(copy->from, fetch_rows, copy)
               : store_each(copy->from, copy_row, copy, copy->table[SELECT], "");
}

static struct error *copy_tables(struct store *to, void *data) {
    (void)to;
    struct copy *copy = data;
    for (size_t i = 0; i < copy->text_count; i += TEXT_COUNT) {
        copy->table = copy->texts + i;
        TRY(error_wrap(copy_table(copy), "cannot copy the table %s", copy->table[NAME]));
    }
    return NULL;
}

struct error *store_copy(struct store *from, struct store *to) {
    struct copy copy = {.from = from, .to = to};
    bool fetches = store_is_remote(from);
    struct error *error = store_each(fetches ? to : from, add_table, &copy, LIST_TABLES, "t",
                                     fetches ? "DECLARE copied NO SCROLL CURSOR FOR " : "");
    if (!error)
        error = store_transact(to, copy_tables, &copy);
    for (size_t i = 0; i < copy.text_count; i++)
        free(copy.texts[i]);
    free(copy.texts);
    return error;
}
