/* A directory object holds only its entry's id. Each call finds the entry and checks the permission
 * again, so that both follow a reload. */
#include "modules/fs/binding.h"

#include "modules/fs/operations.h"
#include "runtime/entry/host.h"
#include "runtime/loop/worker.h"
#include "runtime/script/binding.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

#define DIRECTORY_CLASS "fs.directory"
#define CALL_CLASS "fs call"

struct method {
    const char *name;
    fs_operation *operation;
    /* Each may be NULL: no arguments after the path, and `true`. */
    void (*read_arguments)(lua_State *L, struct fs_request *request);
    void (*push_result)(lua_State *L, const struct fs_request *request);
    bool path_is_optional;
};

/* A userdata points to it. One that the worker still has is freed when it is done. */
struct call {
    struct job job;
    const struct method *method;
    struct fs_request request;
    struct error *error;
    struct task *task; /* NULL once nobody waits */
    bool on_worker;
};

static void free_call(struct call *call) {
    fs_request_free(&call->request);
    error_free(call->error);
    free(call);
}

static void release(void *data) {
    struct call **holder = data;
    if (*holder && (*holder)->on_worker)
        (*holder)->task = NULL;
    else if (*holder)
        free_call(*holder);
    *holder = NULL;
}

static int collect(lua_State *L) {
    release(lua_touserdata(L, 1));
    return 0;
}

static void work(struct job *job) {
    struct call *call = CONTAINER_OF(job, struct call, job);
    call->error = fs_run(call->method->operation, call->method->name, &call->request);
}

static void on_done(struct job *job) {
    struct call *call = CONTAINER_OF(job, struct call, job);
    call->on_worker = false;
    if (call->task)
        task_wake(call->task);
    else
        free_call(call);
}

static int push_outcome(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct call **holder = (struct call **)context;
    struct call *call = *holder;
    struct error *error = call->error;
    call->error = NULL;
    if (!error && call->method->push_result)
        call->method->push_result(L, &call->request);
    else if (!error)
        lua_pushboolean(L, true);
    release(holder);
    return error ? errors_fail(L, error) : 1;
}

static struct error *find_directory(lua_State *L, const char *id, struct entry **entry) {
    *entry = host_entry(id);
    TRY(script_check_permission(L, "fs.get", id));
    if (!*entry || (*entry)->kind != &fs_directory_kind)
        return error_new(ERROR_NOT_FOUND, "there is no fs.directory entry with the id '%s'", id);
    if (!(*entry)->instance)
        return error_new(ERROR_UNAVAILABLE, "%s is not running", id);
    return NULL;
}

static int call_method(lua_State *L) {
    const struct method *method = lua_touserdata(L, lua_upvalueindex(1));
    const char *id = luaL_checkudata(L, 1, DIRECTORY_CLASS);
    lua_settop(L, 4);
    const char *path = method->path_is_optional && lua_isnil(L, 2) ? "." : binding_check_text(L, 2);
    struct call **holder = binding_push_object(L, CALL_CLASS, sizeof *holder, 0);
    struct call *call = *holder = memory_alloc(sizeof *call);
    *call = (struct call){.job = {.work = work, .done = on_done}, .method = method};
    if (method->read_arguments)
        method->read_arguments(L, &call->request);
    call->task = task_may_wait(L);
    struct entry *entry;
    struct error *error = find_directory(L, id, &entry);
    if (error) {
        release(holder);
        return errors_fail(L, error);
    }
    call->request.directory = text_copy(config_text(entry->config, "directory"));
    call->request.path = text_copy(path);
    call->request.limit = script_memory_limit(script_of(L));
    call->on_worker = true;
    worker_submit(entry->instance, &call->job);
    return task_wait(L, release, holder, push_outcome);
}

/* Arguments */

static int64_t check_count(lua_State *L, int index) {
    lua_Integer count = luaL_checkinteger(L, index);
    luaL_argcheck(L, count >= 0, index, "cannot be negative");
    return count;
}

static void read_range(lua_State *L, struct fs_request *request) {
    request->offset = luaL_opt(L, check_count, 3, 0);
    request->size = luaL_opt(L, check_count, 4, -1);
}

static void read_data(lua_State *L, struct fs_request *request) {
    struct slice data = binding_check_bytes(L, 3);
    buffer_put(&request->data, data.data, data.size);
}

static void read_size(lua_State *L, struct fs_request *request) {
    request->size = check_count(L, 3);
}

static void read_target(lua_State *L, struct fs_request *request) {
    request->target = text_copy(binding_check_text(L, 3));
}

/* Results */

static void push_data(lua_State *L, const struct fs_request *request) {
    binding_push_bytes(L, buffer_slice(&request->data));
}

static void push_size(lua_State *L, const struct fs_request *request) {
    lua_pushinteger(L, request->size);
}

static void push_record(lua_State *L, const struct fs_record *record) {
    lua_createtable(L, 0, 4);
    binding_set_text(L, "name", record->name);
    binding_set_text(L, "type", record->type);
    binding_set_integer(L, "size", record->size);
    binding_set_integer(L, "modified", record->modified);
}

static void push_only_record(lua_State *L, const struct fs_request *request) {
    push_record(L, request->records);
}

static void push_records(lua_State *L, const struct fs_request *request) {
    lua_newtable(L);
    data_mark_array(L);
    for (size_t i = 0; i < request->record_count; i++) {
        push_record(L, &request->records[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
}

static const struct method methods[] = {
    {"read", fs_read, read_range, push_data, false},
    {"write", fs_write, read_data, NULL, false},
    {"append", fs_append, read_data, push_size, false},
    {"sync", fs_sync, NULL, NULL, true},
    {"truncate", fs_truncate, read_size, NULL, false},
    {"stat", fs_stat, NULL, push_only_record, false},
    {"list", fs_list, NULL, push_records, true},
    {"rename", fs_rename, read_target, NULL, false},
    {"remove", fs_remove, NULL, NULL, false},
    {"mkdir", fs_mkdir, NULL, NULL, false},
};

static int get(lua_State *L) {
    const char *id = binding_check_text(L, 1);
    struct entry *entry;
    struct error *error = find_directory(L, id, &entry);
    if (error)
        return errors_fail(L, error);
    memcpy(binding_push_object(L, DIRECTORY_CLASS, strlen(id) + 1, 0), id, strlen(id) + 1);
    return 1;
}

int fs_open(lua_State *L) {
    static const luaL_Reg call_metamethods[] = {{"__gc", collect}, {NULL, NULL}};
    static const luaL_Reg functions[] = {{"get", get}, {NULL, NULL}};
    binding_define(L, CALL_CLASS, NULL, call_metamethods);
    binding_define(L, DIRECTORY_CLASS, NULL, NULL);
    luaL_getmetatable(L, DIRECTORY_CLASS);
    lua_newtable(L);
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        lua_pushlightuserdata(L, (void *)&methods[i]);
        lua_pushcclosure(L, call_method, 1);
        lua_setfield(L, -2, methods[i].name);
    }
    lua_setfield(L, -2, "__index");
    luaL_newlib(L, functions);
    return 1;
}
