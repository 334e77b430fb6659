#include "consumers/verify/step.h"

#include "data/value/value_lua.h"
#include "modules/sql/sql_lua.h"
#include "pipeline/event/change_lua.h"
#include "runtime/script/binding.h"

static struct list open_steps;
static uint64_t last_number;

void steps_open(struct steps *steps) {
    steps->number = ++last_number;
    list_append(&open_steps, &steps->link);
}

void steps_close(struct steps *steps) {
    list_remove(&steps->link);
}

/* A script may keep a step's function after the command has ended. So the function holds a number
 * instead of a pointer, and this returns NULL once that verification is gone. */
static struct steps *find_steps(lua_State *L) {
    LIST_EACH (link, &open_steps) {
        struct steps *steps = CONTAINER_OF(link, struct steps, link);
        if (steps->number == (uint64_t)lua_tointeger(L, lua_upvalueindex(1)))
            return steps;
    }
    return NULL;
}

static int step_is_running(lua_State *L) {
    lua_pushboolean(L, find_steps(L) != NULL);
    return 1;
}

static int step_answer(lua_State *L) {
    static const char *const names[] = {"more", "done", "again", "backfill", NULL};
    struct steps *steps = find_steps(L);
    if (steps)
        steps->answer = (enum step_answer)luaL_checkoption(L, 1, NULL, names);
    return 0;
}

static int step_found(lua_State *L) {
    struct steps *steps = find_steps(L);
    if (steps)
        report_rows(&steps->report, (enum difference)luaL_checkoption(L, 1, NULL, difference_names),
                    (uint64_t)luaL_checkinteger(L, 2), luaL_optstring(L, 3, NULL));
    return 0;
}

static int step_defect(lua_State *L) {
    struct steps *steps = find_steps(L);
    if (steps)
        report_defect(&steps->report, luaL_checkstring(L, 1));
    return 0;
}

static int step_note(lua_State *L) {
    const struct steps *steps = find_steps(L);
    if (steps)
        control_note(steps->call, "%s", luaL_checkstring(L, 1));
    return 0;
}

/* On the connection's thread. The first values stay, and the others become their hash, so
 * that a page's size does not depend on how large its rows are. */
static void reduce_row(struct buffer *rows, size_t begun, const uint64_t *arguments) {
    uint64_t kept = arguments[0], key = arguments[1];
    struct bytes in = bytes_of((struct slice){rows->data + begun, rows->size - begun});
    for (size_t i = 0; i < kept; i++)
        value_read(&in);
    size_t rest = bytes_left(&in);
    uint64_t hash = digest_hash(bytes_take(&in, rest), key);
    rows->size -= rest;
    bytes_put_fixed(rows, hash, sizeof hash);
}

static struct sql_reducer reducer_keeping(lua_State *L, lua_Integer kept) {
    const struct steps *steps = find_steps(L);
    return (struct sql_reducer){reduce_row, {(uint64_t)kept, steps ? digest_key(steps->table) : 0}};
}

/* Takes the next of those rows, and gives its hash. */
static uint64_t take_reduced(struct bytes *in, struct slice *kept) {
    *kept = bytes_take(in, bytes_u32(in) - sizeof(uint64_t));
    return bytes_u64(in);
}

static int remove_from_digest(lua_State *L, const struct sql_result *result) {
    struct steps *steps = find_steps(L);
    struct slice kept;
    for (struct bytes in = bytes_of(buffer_slice(&result->rows)); steps && bytes_left(&in);)
        digest_remove(&steps->digest, take_reduced(&in, &kept));
    lua_pushboolean(L, true);
    return 1;
}

static int step_hash(lua_State *L) {
    return sql_query_reduced(L, reducer_keeping(L, 0), remove_from_digest);
}

/* The columns that were hashed are not there to read, and so come out as NULL. */
static int push_differing(lua_State *L, const struct sql_result *result) {
    const struct steps *steps = find_steps(L);
    if (result->relation)
        row_push_layout(L, result->relation);
    int layout = lua_gettop(L);
    lua_newtable(L);
    lua_Integer count = 0;
    struct slice kept;
    for (struct bytes in = bytes_of(buffer_slice(&result->rows)); steps && bytes_left(&in);) {
        if (!digest_differs(&steps->digest, take_reduced(&in, &kept)))
            continue;
        row_push(L, layout, result->relation, kept);
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

static int step_differing(lua_State *L) {
    return sql_query_reduced(L, reducer_keeping(L, luaL_checkinteger(L, 4)), push_differing);
}

static void push_rows(lua_State *L, const struct steps *steps) {
    row_push_layout(L, steps->rows_relation);
    int layout = lua_gettop(L);
    lua_newtable(L);
    lua_Integer count = 0;
    for (struct bytes in = bytes_of(buffer_slice(&steps->rows)); bytes_left(&in);) {
        row_push(L, layout, steps->rows_relation, bytes_sized(&in));
        lua_rawseti(L, -2, ++count);
    }
    lua_remove(L, layout);
}

void steps_push(lua_State *L, const struct steps *steps) {
    static const char *const kinds[] = {"begin", "hash", "compare", "finish"};
    static const luaL_Reg functions[] = {
        {"is_running", step_is_running},
        {"answer", step_answer},
        {"found", step_found},
        {"defect", step_defect},
        {"note", step_note},
        {"hash", step_hash},
        {"differing", step_differing},
        {NULL, NULL},
    };
    lua_newtable(L);
    lua_pushinteger(L, (lua_Integer)steps->number);
    luaL_setfuncs(L, functions, 1);
    binding_set_text(L, "kind", kinds[steps->kind]);
    lua_pushboolean(L, steps->report.repairs);
    lua_setfield(L, -2, "repairs");
    lua_pushboolean(L, steps->digest.nonzero_buckets != 0);
    lua_setfield(L, -2, "differs");
    if (steps->kind == STEP_BEGIN) {
        change_push_table(L, steps->table);
        lua_pushboolean(L, steps->has_lsn);
        lua_setfield(L, -2, "has_lsn");
        lua_setfield(L, -2, "table");
    } else if (steps->kind == STEP_COMPARE) {
        push_rows(L, steps);
        lua_setfield(L, -2, "rows");
    }
}
