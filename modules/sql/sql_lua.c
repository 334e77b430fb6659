#include "modules/sql/sql_lua.h"

#include "data/value/value_lua.h"
#include "modules/sql/database.h"
#include "modules/sql/params_lua.h"
#include "modules/sql/steps_lua.h"
#include "runtime/script/binding.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

/* A database holds only its id, so it outlives a reload. A statement holds its database or
 * transaction and its text as user values; connections do the caching. */
#define DATABASE_TYPE "sql.database"
#define TRANSACTION_TYPE "sql.transaction"
#define STATEMENT_TYPE "sql.statement"
#define OPERATION_TYPE "sql.operation"

/* The stack of a method, once its arguments are in place. RESULT is what some will return. */
enum { TARGET = 1, TEXT, PARAMS, RESULT, OPERATION };

struct transaction_handle {
    struct checkout *checkout;
    bool read_only;
    bool committed;
};

/* A call that a task waits for. */
struct operation {
    struct sql_call *call;
    struct task *task;
    struct error *refusal; /* of the first step of a pipeline that could not be read */
    int (*push)(lua_State *L, const struct sql_result *result);
};

static void operation_release(void *data) {
    struct operation *operation = data;
    sql_call_free(operation->call);
    error_free(operation->refusal);
    operation->call = NULL;
    operation->refusal = NULL;
}

static int operation_gc(lua_State *L) {
    operation_release(luaL_checkudata(L, 1, OPERATION_TYPE));
    return 0;
}

static void on_call_done(struct sql_call *call) {
    struct operation *operation = call->data;
    task_wake(operation->task);
}

static int push_rows(lua_State *L, const struct sql_result *result) {
    if (result->relation)
        row_push_layout(L, result->relation);
    int layout = lua_gettop(L);
    lua_createtable(L, (int)result->row_count, 0);
    data_mark_array(L);
    struct bytes in = bytes_of(buffer_slice(&result->rows));
    for (size_t i = 1; i <= result->row_count; i++) {
        row_push(L, layout, result->relation, bytes_take(&in, bytes_u32(&in)));
        lua_rawseti(L, -2, (lua_Integer)i);
    }
    return 1;
}

static int push_summary(lua_State *L, const struct sql_result *result) {
    lua_createtable(L, 0, 2);
    binding_set_integer(L, "rows_affected", result->rows_affected);
    if (result->has_insert_id)
        binding_set_integer(L, "last_insert_id", result->last_insert_id);
    return 1;
}

static int push_true(lua_State *L, const struct sql_result *result) {
    (void)result;
    lua_pushboolean(L, true);
    return 1;
}

static int push_result(lua_State *L, const struct sql_result *result) {
    (void)result;
    lua_pushvalue(L, RESULT);
    return 1;
}

static int push_committed(lua_State *L, const struct sql_result *result) {
    struct transaction_handle *transaction = lua_touserdata(L, TARGET);
    transaction->committed = true;
    return push_true(L, result);
}

static int operation_fail(lua_State *L, struct operation *operation, struct error *error) {
    operation_release(operation);
    return errors_fail(L, error);
}

static int operation_finish(lua_State *L, int status, lua_KContext context) {
    (void)status;
    (void)context;
    struct operation *operation = lua_touserdata(L, OPERATION);
    const struct error *error =
        operation->call->error ? operation->call->error : operation->refusal;
    if (error)
        return operation_fail(L, operation, error_copy(error));
    int count = operation->push(L, &operation->call->result);
    operation_release(operation);
    return count;
}

static struct operation *operation_push(lua_State *L, enum sql_action action,
                                        int (*push)(lua_State *L,
                                                    const struct sql_result *result)) {
    const char *text = binding_check_text(L, TEXT);
    struct task *task = task_may_wait(L);
    lua_settop(L, RESULT);
    struct operation *operation = binding_push_object(L, OPERATION_TYPE, sizeof *operation, 0);
    *operation = (struct operation){.task = task, .push = push};
    operation->call = memory_alloc(sizeof *operation->call);
    *operation->call = (struct sql_call){
        .request = {.action = action,
                    .text = text_copy(text),
                    .result_limit = script_memory_limit(script_of(L))},
        .done = on_call_done,
        .data = operation,
    };
    return operation;
}

static int operation_wait(lua_State *L, struct operation *operation, struct error *refusal) {
    if (refusal)
        return operation_fail(L, operation, refusal);
    return task_wait(L, operation_release, operation, operation_finish);
}

static struct error *submit(lua_State *L, struct operation *operation) {
    struct transaction_handle *transaction = luaL_testudata(L, TARGET, TRANSACTION_TYPE);
    const char *id = transaction ? NULL : luaL_checkudata(L, TARGET, DATABASE_TYPE);
    struct sql_call *call = operation->call;
    if (call->request.action == SQL_PIPELINE)
        operation->refusal = steps_read(L, PARAMS, &call->request);
    else
        TRY(params_encode(L, PARAMS, &call->request));
    lua_settop(L, OPERATION);
    if (transaction) {
        if (!transaction->checkout)
            return error_new(ERROR_INVALID, "the transaction is closed");
        call->request.read_only = transaction->read_only;
        for (size_t i = 0; i < call->request.step_count; i++)
            call->request.steps[i].read_only = transaction->read_only;
        return checkout_submit(transaction->checkout, call);
    }
    struct database *database;
    TRY(database_find(id, &database));
    return pool_submit(database->pool, operation->task, call);
}

static int run(lua_State *L, struct operation *operation) {
    return operation_wait(L, operation, submit(L, operation));
}

static int target_query(lua_State *L) {
    return run(L, operation_push(L, SQL_QUERY, push_rows));
}

int sql_query_reduced(lua_State *L, struct sql_reducer reducer,
                      int (*push)(lua_State *L, const struct sql_result *result)) {
    struct operation *operation = operation_push(L, SQL_QUERY, push);
    operation->call->request.reducer = reducer;
    return run(L, operation);
}

static int target_execute(lua_State *L) {
    return run(L, operation_push(L, SQL_EXECUTE, push_summary));
}

/* The steps take the place of the parameters. */
static int transaction_pipeline(lua_State *L) {
    luaL_checkudata(L, TARGET, TRANSACTION_TYPE);
    luaL_checktype(L, 2, LUA_TTABLE);
    lua_pushliteral(L, "");
    lua_insert(L, TEXT);
    return run(L, operation_push(L, SQL_PIPELINE, push_summary));
}

/* copy(table, rows, fields, columns) is a pipeline of one step. */
static int transaction_copy(lua_State *L) {
    static const char *const names[] = {"copy", "rows", "fields", "columns"};
    luaL_checkstring(L, 2);
    lua_settop(L, TARGET + (int)COUNT_OF(names));
    lua_createtable(L, 1, 0);
    lua_createtable(L, 0, COUNT_OF(names));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        lua_pushvalue(L, 2 + (int)i);
        lua_setfield(L, -2, names[i]);
    }
    lua_rawseti(L, -2, 1);
    lua_replace(L, 2);
    lua_settop(L, 2);
    return transaction_pipeline(L);
}

static int target_prepare(lua_State *L) {
    lua_settop(L, TEXT);
    lua_pushnil(L);
    binding_push_object(L, STATEMENT_TYPE, 0, 2);
    for (int i = TARGET; i <= TEXT; i++) {
        lua_pushvalue(L, i);
        lua_setiuservalue(L, RESULT, i);
    }
    return run(L, operation_push(L, SQL_PREPARE, push_result));
}

/* Turns `statement, params` into `target, text, params`. */
static int statement_call(lua_State *L, lua_CFunction method) {
    luaL_checkudata(L, 1, STATEMENT_TYPE);
    lua_settop(L, 2);
    if (lua_getiuservalue(L, 1, TARGET) == LUA_TNIL)
        return errors_fail(L, error_new(ERROR_INVALID, "the statement is closed"));
    lua_getiuservalue(L, 1, TEXT);
    lua_rotate(L, 1, 2);
    lua_remove(L, PARAMS);
    return method(L);
}

static int statement_query(lua_State *L) {
    return statement_call(L, target_query);
}

static int statement_execute(lua_State *L) {
    return statement_call(L, target_execute);
}

static int statement_close(lua_State *L) {
    luaL_checkudata(L, 1, STATEMENT_TYPE);
    lua_pushnil(L);
    lua_setiuservalue(L, 1, TARGET);
    return push_true(L, NULL);
}

static const char *push_quoted(lua_State *L, int index) {
    return lua_pushfstring(L, "\"%s\"", luaL_gsub(L, binding_check_text(L, index), "\"", "\"\""));
}

static int sql_quote_ident(lua_State *L) {
    push_quoted(L, 1);
    return 1;
}

static int transaction_end(lua_State *L, const char *text,
                           int (*push)(lua_State *L, const struct sql_result *result)) {
    lua_settop(L, TARGET);
    lua_pushstring(L, text);
    struct operation *operation = operation_push(L, SQL_EXECUTE, push);
    operation->call->is_last = true;
    return run(L, operation);
}

static int transaction_commit(lua_State *L) {
    luaL_checkudata(L, TARGET, TRANSACTION_TYPE);
    return transaction_end(L, "COMMIT", push_committed);
}

static int transaction_rollback(lua_State *L) {
    struct transaction_handle *transaction = luaL_checkudata(L, TARGET, TRANSACTION_TYPE);
    if (!transaction->committed &&
        (!transaction->checkout || checkout_has_ended(transaction->checkout)))
        return push_true(L, NULL);
    return transaction_end(L, "ROLLBACK", push_true);
}

static int savepoint_command(lua_State *L, const char *command) {
    luaL_checkudata(L, TARGET, TRANSACTION_TYPE);
    lua_pushfstring(L, "%s %s", command, push_quoted(L, 2));
    lua_replace(L, TEXT);
    lua_settop(L, TEXT);
    return run(L, operation_push(L, SQL_EXECUTE, push_true));
}

static int transaction_savepoint(lua_State *L) {
    return savepoint_command(L, "SAVEPOINT");
}

static int transaction_rollback_to(lua_State *L) {
    return savepoint_command(L, "ROLLBACK TO SAVEPOINT");
}

static int transaction_release(lua_State *L) {
    return savepoint_command(L, "RELEASE SAVEPOINT");
}

static int transaction_close(lua_State *L) {
    struct transaction_handle *transaction = luaL_checkudata(L, 1, TRANSACTION_TYPE);
    checkout_release(transaction->checkout);
    transaction->checkout = NULL;
    return 0;
}

/* Pushes the statement that starts a transaction with the options at index 2. */
static void push_begin(lua_State *L, const struct sql_engine *engine, bool *read_only) {
    static const char *const levels[] = {"read_committed", "repeatable_read", "serializable", NULL};
    static const char *const clauses[] = {"READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"};
    if (lua_isnoneornil(L, 2)) {
        lua_pushstring(L, engine->begin);
        return;
    }
    luaL_checktype(L, 2, LUA_TTABLE);
    lua_getfield(L, 2, "read_only");
    *read_only = lua_toboolean(L, -1);
    const char *begin = *read_only ? engine->begin_read_only : engine->begin;
    bool has_level = lua_getfield(L, 2, "isolation") != LUA_TNIL;
    lua_replace(L, 2);
    int level = has_level ? luaL_checkoption(L, 2, NULL, levels) : 0;
    if (has_level && engine->has_isolation_levels)
        lua_pushfstring(L, "%s ISOLATION LEVEL %s", begin, clauses[level]);
    else
        lua_pushstring(L, begin);
}

static int database_begin(lua_State *L) {
    struct database *database;
    struct error *error = database_find(luaL_checkudata(L, TARGET, DATABASE_TYPE), &database);
    if (error)
        return errors_fail(L, error);
    bool read_only = false;
    lua_settop(L, 2);
    push_begin(L, database->engine, &read_only);
    lua_replace(L, TEXT);
    lua_settop(L, PARAMS);
    struct transaction_handle *transaction =
        binding_push_object(L, TRANSACTION_TYPE, sizeof *transaction, 0);
    transaction->read_only = read_only;
    struct operation *operation = operation_push(L, SQL_EXECUTE, push_result);
    error = pool_begin(database->pool, operation->task, operation->call, &transaction->checkout);
    return operation_wait(L, operation, error);
}

static int database_type(lua_State *L) {
    struct database *database;
    struct error *error = database_lookup(luaL_checkudata(L, 1, DATABASE_TYPE), &database);
    if (error)
        return errors_fail(L, error);
    lua_pushstring(L, database->engine->name);
    return 1;
}

void sql_push_database(lua_State *L, const char *id) {
    size_t size = strlen(id) + 1;
    memcpy(binding_push_object(L, DATABASE_TYPE, size, 0), id, size);
}

static int sql_get(lua_State *L) {
    const char *id = binding_check_text(L, 1);
    struct database *database;
    struct error *error = *id ? script_check_permission(L, "db.get", id)
                              : error_new(ERROR_INVALID, "the database id is empty");
    if (!error)
        error = database_lookup(id, &database);
    if (error)
        return errors_fail(L, error);
    sql_push_database(L, id);
    return 1;
}

static const luaL_Reg database_methods[] = {
    {"query", target_query},   {"execute", target_execute}, {"prepare", target_prepare},
    {"begin", database_begin}, {"type", database_type},     {NULL, NULL},
};

static const luaL_Reg transaction_methods[] = {
    {"query", target_query},
    {"execute", target_execute},
    {"prepare", target_prepare},
    {"pipeline", transaction_pipeline},
    {"copy", transaction_copy},
    {"commit", transaction_commit},
    {"rollback", transaction_rollback},
    {"savepoint", transaction_savepoint},
    {"rollback_to", transaction_rollback_to},
    {"release", transaction_release},
    {NULL, NULL},
};

static const luaL_Reg statement_methods[] = {
    {"query", statement_query},
    {"execute", statement_execute},
    {"close", statement_close},
    {NULL, NULL},
};

static const luaL_Reg functions[] = {
    {"get", sql_get},
    {"pick", params_pick},
    {"quote_ident", sql_quote_ident},
    {NULL, NULL},
};

int sql_open(lua_State *L) {
    binding_define(L, DATABASE_TYPE, database_methods, NULL);
    binding_define(L, TRANSACTION_TYPE, transaction_methods,
                   (luaL_Reg[]){{"__close", transaction_close}, {"__gc", transaction_close}, {0}});
    binding_define(L, STATEMENT_TYPE, statement_methods,
                   (luaL_Reg[]){{"__close", statement_close}, {0}});
    binding_define(L, OPERATION_TYPE, NULL, (luaL_Reg[]){{"__gc", operation_gc}, {0}});

    luaL_newlib(L, functions);
    data_push_null(L);
    lua_setfield(L, -2, "NULL");
    lua_newtable(L);
    lua_pushcfunction(L, params_as_binary);
    lua_setfield(L, -2, "binary");
    lua_setfield(L, -2, "as");
    return 1;
}
