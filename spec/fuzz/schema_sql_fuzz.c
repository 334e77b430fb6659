/* Any index or trigger that SQLite accepts is read from its text as SQLite itself reads it. */
#include <stdio.h>

#include "pipeline/sqlite/query.h"
#include "pipeline/sqlite/triggers/schema_sql.h"

static void require(struct error *error) {
    if (error) {
        fprintf(stderr, "%s\n", error->message);
        abort();
    }
}

static void check_expression(sqlite3 *handle, struct slice text) {
    char *expression = text_copy_n(text.data, text.size);
    sqlite3_stmt *statement;
    require(query_prepare(handle, &statement, "SELECT (%s\n) FROM t", expression));
    sqlite3_finalize(statement);
    free(expression);
}

/* The row holds an index's text, whether it is partial, and the place of one of its terms. */
static struct error *check_term(sqlite3_stmt *row, void *handle) {
    char *sql = index_sql_requote(handle, "t", store_text(row, 0));
    check_expression(handle, index_sql_term(sql, sqlite3_column_int(row, 2)));
    if (sqlite3_column_int(row, 1))
        check_expression(handle, index_sql_predicate(sql));
    else if (index_sql_predicate(sql).size)
        abort();
    free(sql);
    return NULL;
}

static int note_trigger(void *fires, int action, const char *first, const char *second,
                        const char *database, const char *trigger) {
    (void)action, (void)first, (void)second, (void)database;
    *(bool *)fires |= trigger != NULL;
    return SQLITE_OK;
}

/* The row holds a trigger's event. Compiling a statement of another kind must not involve it. */
static struct error *check_event(sqlite3_stmt *row, void *handle) {
    static const char *const statements[] = {"INSERT INTO t DEFAULT VALUES", "DELETE FROM t",
                                             "UPDATE t SET a = 1, b = 1"};
    for (size_t i = 0; i < COUNT_OF(statements); i++) {
        bool fires = false;
        sqlite3_stmt *statement;
        sqlite3_set_authorizer(handle, note_trigger, &fires);
        sqlite3_prepare_v2(handle, statements[i], -1, &statement, NULL);
        sqlite3_set_authorizer(handle, NULL, NULL);
        sqlite3_finalize(statement);
        if (fires && !text_has_prefix(statements[i], store_text(row, 0)))
            abort();
    }
    return NULL;
}

/* The other kinds of CREATE could run a query that never ends. */
static int only_indexes_and_triggers(void *data, int action, const char *first, const char *second,
                                     const char *database, const char *trigger) {
    (void)data, (void)first, (void)second, (void)database, (void)trigger;
    bool other = action == SQLITE_CREATE_TABLE || action == SQLITE_CREATE_TEMP_TABLE ||
                 action == SQLITE_CREATE_VTABLE;
    return other ? SQLITE_DENY : SQLITE_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    sqlite3 *handle;
    sqlite3_open(":memory:", &handle);
    require(trigger_sql_register(handle));
    require(sqlite_exec(handle, "CREATE TABLE t (a, b, \"c \"\"d\", \"desc\")"));

    char *sql = text_format("CREATE %.*s", (int)size, size ? (const char *)data : "");
    sqlite3_stmt *create;
    sqlite3_set_authorizer(handle, only_indexes_and_triggers, NULL);
    if (sqlite3_prepare_v2(handle, sql, -1, &create, NULL) == SQLITE_OK)
        sqlite3_step(create);
    sqlite3_finalize(create);
    sqlite3_set_authorizer(handle, NULL, NULL);

    require(query_each(handle, check_term, handle,
                       "SELECT sql, partial, seqno FROM pragma_index_list('t') AS list"
                       " JOIN sqlite_schema USING (name), pragma_index_info(list.name)"));
    require(query_each(handle, check_event, handle,
                       "SELECT trigger_event(sql), trigger_is_before(sql), trigger_fails(sql)"
                       " FROM sqlite_schema WHERE type = 'trigger'"));
    free(sql);
    sqlite3_close(handle);
    return 0;
}
