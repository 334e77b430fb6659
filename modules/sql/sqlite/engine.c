/* Runs scripts' statements on SQLite. A database has one connection, so its struct sqlite_database
 * also serves as the session. */
#include <ctype.h>
#include <grp.h>
#include <libgen.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "data/sqlite/sqlite.h"
#include "modules/sql/database.h"
#include "modules/sql/sqlite/connection.h"
#include "runtime/entry/check.h"

struct statement {
    struct cached_statement cached;
    sqlite3_stmt *prepared;
};

/* One request, which may hold several statements. */
struct run {
    struct sqlite_database *database;
    const struct sql_request *request;
    struct sql_result *result;
    struct value *params;
    const char *rest;    /* the text that is not prepared yet */
    size_t params_taken; /* by the `?` of earlier statements */
    size_t params_used;
};

static void release_statement(struct statement_cache *cache, struct cached_statement *cached) {
    (void)cache;
    struct statement *statement = CONTAINER_OF(cached, struct statement, cached);
    sqlite3_finalize(statement->prepared);
    free(statement);
}

/* Passes over what separates statements. */
static const char *skip_blank(const char *text) {
    for (;;) {
        text += strspn(text, " \t\r\n\f;");
        const char *closer = !strncmp(text, "--", 2) ? "\n" : !strncmp(text, "/*", 2) ? "*/" : NULL;
        if (!closer)
            return text;
        const char *end = strstr(text + 2, closer);
        text = end ? end + strlen(closer) : text + strlen(text);
    }
}

/* Only a request that is one statement is kept; `*is_cached` says so. */
static struct error *prepare_next(struct run *run, sqlite3_stmt **prepared, bool *is_cached) {
    struct sqlite_database *database = run->database;
    bool is_first = run->rest == run->request->text;
    struct slice text = is_first ? slice_of(run->rest) : (struct slice){0};
    struct cached_statement *cached = is_first ? cache_find(&database->cache, text) : NULL;
    if (cached) {
        *prepared = CONTAINER_OF(cached, struct statement, cached)->prepared;
        *is_cached = true;
        run->rest += text.size;
        return NULL;
    }
    sqlite3 *handle = database->handle;
    TRY(sqlite_check(handle, sqlite3_prepare_v2(handle, run->rest, -1, prepared, &run->rest)));
    run->rest = skip_blank(run->rest);
    *is_cached = is_first && !*run->rest && *prepared;
    if (*is_cached) {
        struct statement *statement = memory_alloc(sizeof *statement);
        statement->prepared = *prepared;
        cache_add(&database->cache, &statement->cached, text);
    }
    return NULL;
}

/* N for `?N` and for `$N`, which SQLite itself would number by first appearance; otherwise 0. */
static size_t number_of(const char *name) {
    bool is_numbered = name && (*name == '?' || *name == '$') && isdigit((unsigned char)name[1]);
    return is_numbered ? strtoul(name + 1, NULL, 10) : 0;
}

static struct error *bind_params(struct run *run, sqlite3_stmt *prepared) {
    int count = sqlite3_bind_parameter_count(prepared);
    size_t first = run->params_taken;
    for (int i = 1; i <= count; i++) {
        size_t number = number_of(sqlite3_bind_parameter_name(prepared, i));
        if (number == 0)
            number = run->params_taken = first + (size_t)i;
        if (number > run->params_used)
            run->params_used = number;
        if (number <= run->request->param_count)
            TRY(sqlite_check(run->database->handle,
                             sqlite_bind_value(prepared, i, run->params[number - 1])));
    }
    return *run->rest ? NULL : sql_check_param_count(run->request, run->params_used);
}

static struct error *keep_row(struct run *run, sqlite3_stmt *prepared) {
    struct sql_result *result = run->result;
    if (!result->relation) {
        result->relation = relation_create("", "");
        for (int i = 0; i < sqlite3_column_count(prepared); i++) {
            const char *type = sqlite3_column_decltype(prepared, i);
            relation_add_column(result->relation, sqlite3_column_name(prepared, i),
                                type ? type : "");
        }
    }
    size_t begun = sql_row_begin(result);
    sqlite_put_row(&result->rows, prepared);
    return sql_row_end(run->request, result, begun);
}

/* After a statement such as CREATE TABLE, sqlite3_changes64 still gives the count of an earlier
 * one. So it is read only after the statements that set it. */
static bool changes_rows(sqlite3_stmt *prepared) {
    static const char *const verbs[] = {"INSERT", "UPDATE", "DELETE", "REPLACE", "WITH"};
    const char *text = skip_blank(sqlite3_sql(prepared));
    for (size_t i = 0; i < COUNT_OF(verbs); i++) {
        if (sqlite3_strnicmp(text, verbs[i], (int)strlen(verbs[i])) == 0)
            return true;
    }
    return false;
}

static struct error *step_all(struct run *run, sqlite3_stmt *prepared) {
    sqlite3 *handle = run->database->handle;
    bool writes = !sqlite3_stmt_readonly(prepared);
    if (*run->rest && run->request->action != SQL_EXECUTE)
        return error_new(ERROR_INVALID, "only execute takes several statements at once");
    if (run->request->action == SQL_PREPARE)
        return NULL;
    if (writes && run->request->read_only)
        return error_with_code(
            error_new(ERROR_PERMISSION_DENIED, "cannot write in a read-only transaction"),
            "SQLITE_READONLY");
    TRY(bind_params(run, prepared));
    int status;
    while ((status = sqlite3_step(prepared)) == SQLITE_ROW) {
        if (run->request->action == SQL_QUERY)
            TRY(keep_row(run, prepared));
    }
    TRY(sqlite_check(handle, status));
    if (writes && changes_rows(prepared))
        run->result->rows_affected += sqlite3_changes64(handle);
    run->result->last_insert_id = sqlite3_last_insert_rowid(handle);
    run->result->has_insert_id = true;
    return NULL;
}

static struct error *run_statement(struct run *run) {
    sqlite3_stmt *prepared;
    bool is_cached;
    TRY(prepare_next(run, &prepared, &is_cached));
    if (!prepared)
        return NULL;
    struct error *error = step_all(run, prepared);
    sqlite3_reset(prepared);
    sqlite3_clear_bindings(prepared);
    if (!is_cached)
        sqlite3_finalize(prepared);
    return error;
}

static struct error *run_observed(struct run *run) {
    struct sqlite_database *database = run->database;
    struct sqlite_observer *observer = database->observer;
    if (observer)
        TRY(observer->before(observer, database->handle));
    database->runs_script = true;
    struct error *error = run_statement(run);
    database->runs_script = false;
    return observer ? observer->after(observer, database->handle, error) : error;
}

/* The caller has called sqlite_database_pause. */
static struct error *run_request(struct sqlite_database *database,
                                 const struct sql_request *request, struct sql_result *result) {
    struct run run = {database, request, result, .rest = request->text};
    run.params = memory_resize(NULL, request->param_count + 1, sizeof *run.params);
    struct bytes in = bytes_of(buffer_slice(&request->params));
    for (size_t i = 0; i < request->param_count; i++)
        run.params[i] = value_read(&in);
    struct error *error = NULL;
    while (!error && *run.rest)
        error = run_observed(&run);
    free(run.params);
    return error;
}

static struct error *run_copy(struct sqlite_database *database, const struct sql_request *request,
                              struct sql_result *result) {
    struct buffer text = {0};
    buffer_printf(&text, "INSERT INTO %s (%s) VALUES (?", request->text, request->columns);
    for (size_t i = 1; i < request->column_count; i++)
        buffer_put_text(&text, ", ?");
    buffer_put_byte(&text, ')');
    struct sql_request insert = {.action = SQL_EXECUTE,
                                 .text = buffer_take(&text),
                                 .param_count = request->column_count,
                                 .read_only = request->read_only};
    struct error *error = NULL;
    for (struct bytes in = bytes_of(buffer_slice(&request->params)); !error && bytes_left(&in);) {
        insert.params = (struct buffer){.data = (char *)in.at};
        for (size_t i = 0; i < request->column_count; i++)
            insert.params.size += value_take(&in).size;
        error = run_request(database, &insert, result);
    }
    free(insert.text);
    return error;
}

static struct error *run_any(struct sqlite_database *database, const struct sql_request *request,
                             struct sql_result *result) {
    if (request->action == SQL_COPY)
        return run_copy(database, request, result);
    if (request->action != SQL_PIPELINE)
        return run_request(database, request, result);
    for (size_t i = 0; i < request->step_count; i++) {
        bool has_ended = sqlite3_get_autocommit(database->handle);
        TRY(sql_blame_step(
            has_ended ? sql_ended_early() : run_any(database, &request->steps[i], result), i));
    }
    return NULL;
}

/* Releases the handle. It gives up the turn too, unless a transaction is open. */
static void leave(struct sqlite_database *database) {
    database->has_turn = database->handle && !sqlite3_get_autocommit(database->handle);
    sqlite_database_resume(database);
    if (!database->has_turn)
        sqlite_database_end_turn(database);
}

static struct error *engine_run(void *session, const struct sql_request *request,
                                struct sql_result *result) {
    struct sqlite_database *database = session;
    if (!database->has_turn)
        TRY(sqlite_database_take_turn(database, database->interrupt, -1));
    sqlite_database_pause(database);
    struct error *error = sqlite_database_open(database);
    if (!error) {
        sqlite_set_interrupt(database->handle, database->interrupt);
        error = run_any(database, request, result);
    }
    leave(database);
    return error;
}

static bool engine_in_transaction(void *session) {
    const struct sqlite_database *database = session;
    return database->has_turn;
}

static void engine_rollback(void *session) {
    struct sqlite_database *database = session;
    if (!database->has_turn)
        return;
    sqlite3 *handle = sqlite_database_pause(database);
    struct sql_request request = {.action = SQL_EXECUTE, .text = "ROLLBACK"};
    error_free(run_request(database, &request, &(struct sql_result){0}));
    if (!sqlite3_get_autocommit(handle)) /* the observer refused it */
        error_free(sqlite_exec(handle, request.text));
    leave(database);
}

static void engine_disconnect(void *session) {
    struct sqlite_database *database = session;
    engine_rollback(database);
    if (!database->has_turn)
        error_free(sqlite_database_take_turn(database, NULL, -1));
    sqlite_database_pause(database);
    sqlite_database_close(database);
    leave(database);
}

static const char *path_of(const struct entry *entry) {
    const char *file = config_text(entry->config, "file");
    return strcmp(file, ":memory:") == 0 ? NULL : file;
}

static void *engine_create(const struct entry *entry) {
    struct sqlite_database *database = sqlite_database_create(path_of(entry));
    database->cache.release = release_statement;
    return database;
}

static void engine_destroy(void *self) {
    sqlite_database_destroy(self);
}

static void *session_create(void *self, const struct interrupt *interrupt) {
    struct sqlite_database *database = self;
    database->interrupt = interrupt;
    return database;
}

static void session_destroy(void *session) {
    struct sqlite_database *database = session;
    database->interrupt = NULL;
}

static struct error *check_file(const char *path) {
    if (access(path, F_OK) != 0) {
        char *folder = text_copy(path);
        struct error *error = NULL;
        if (access(dirname(folder), W_OK | X_OK) != 0)
            error =
                error_from_errno("cannot create %s; its folder must exist and be writable", path);
        free(folder);
        return error;
    }
    sqlite3 *handle;
    TRY(sqlite_open(path, SQLITE_OPEN_READWRITE, &handle));
    struct error *error = sqlite_exec(handle, "SELECT count(*) FROM sqlite_schema");
    sqlite3_close_v2(handle);
    return error_wrap(error, "cannot read %s", path);
}

/* The group of a file that this process creates beside `path`. */
static gid_t group_of_new_files(const char *path) {
    char *copy = text_copy(path);
    struct stat folder;
    bool inherited = stat(dirname(copy), &folder) == 0 && (folder.st_mode & S_ISGID);
    free(copy);
    return inherited ? folder.st_gid : getegid();
}

static bool is_in_group(const struct passwd *user, gid_t id) {
    const struct group *group = getgrgid(id);
    for (size_t i = 0; group && group->gr_mem[i]; i++) {
        if (strcmp(group->gr_mem[i], user->pw_name) == 0)
            return true;
    }
    return user->pw_gid == id;
}

/* SQLite gives its -wal, -shm and -journal files the database's mode, but only root gives them its
 * owner and group. An owner who cannot write to those files cannot write to the database. */
static void check_sharing(const char *path, struct check *check) {
    struct stat file;
    if (geteuid() == 0 || stat(path, &file) != 0 || file.st_uid == geteuid() || file.st_uid == 0 ||
        (file.st_mode & S_IWOTH) || access(path, W_OK) != 0)
        return;
    const struct passwd *owner = getpwuid(file.st_uid);
    if (owner && !is_in_group(owner, group_of_new_files(path)))
        check_warning(check,
                      "the files that SQLite creates beside %s can lock out its owner, %s. Give "
                      "its folder a group that both users are in, and run chmod g+s on it",
                      path, owner->pw_name);
}

static void check_entry(struct entry *entry, struct check *check) {
    const char *path = path_of(entry);
    if (!path)
        return;
    check_problem(check, check_file(path));
    check_sharing(path, check);
}

/* A transaction takes the write lock at once: one that upgrades later can fail without waiting. */
static const struct sql_engine engine = {
    .name = "sqlite",
    .begin = "BEGIN IMMEDIATE",
    .begin_read_only = "BEGIN",
    .create = engine_create,
    .destroy = engine_destroy,
    .session_create = session_create,
    .session_destroy = session_destroy,
    .run = engine_run,
    .in_transaction = engine_in_transaction,
    .disconnect = engine_disconnect,
    .rollback = engine_rollback,
};

const struct kind sql_sqlite_kind =
    DATABASE_KIND("db.sql.sqlite", "modules/sql/sqlite/schema.lua", &engine, check_entry);
