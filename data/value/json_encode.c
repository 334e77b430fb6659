/* Lua values as JSON. Nothing here runs a script's code, so one buffer serves every call, and
 * a table or name that comes again within a call is copied from where it was first written. */
#include <lauxlib.h>

#include "data/value/json_lua.h"
#include "data/value/value_lua.h"
#include "runtime/json/parser.h"
#include "runtime/json/reader.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"

enum { SLOTS_PER_LEVEL = 8, PATH_LEVELS_SHOWN = 8, MEMO_BITS = 10 };

/* A table that is being written. */
struct level {
    const void *table;
    const struct level *outer;
    int depth;
};

/* Where a table or a name stands in the output. All changes to a table share their `columns`, which
 * is half of their JSON. */
struct memo {
    const void *object;
    uint64_t context; /* all else that the text depends on */
    size_t start;
    size_t size;
};

struct encoder {
    lua_State *L;
    uint64_t number; /* of the call */
    struct json_writer json;
    size_t limit;
    const struct level *level;
    const char *problem;
    struct buffer path; /* to the problem, from the inside out */
};

static bool write_value(struct encoder *encoder, int index, enum data_form form);

static bool refuse(struct encoder *encoder, const char *problem) {
    encoder->problem = problem;
    return false;
}

static struct slice string_at(lua_State *L, int index) {
    struct slice text;
    text.data = lua_tolstring(L, index, &text.size);
    return text;
}

static inline struct memo memo_of(const struct encoder *encoder, const void *object, int depth,
                                  enum data_form form) {
    return (struct memo){object, encoder->number << 24 | (uint64_t)depth << 8 | form,
                         encoder->json.out->size + encoder->json.needs_comma, 0};
}

static inline struct memo *memo_slot(const struct memo *memo) {
    static struct memo slots[1 << MEMO_BITS];
    return &slots[(uintptr_t)memo->object * UINT64_C(0x9e3779b97f4a7c15) >> (64 - MEMO_BITS)];
}

/* Writes the object again, if its text is known. */
static inline bool recall(struct encoder *encoder, const struct memo *memo) {
    const struct memo *known = memo_slot(memo);
    if (known->object != memo->object || known->context != memo->context)
        return false;
    struct buffer *out = json_value(&encoder->json);
    char *end = buffer_reserve(out, known->size);
    memcpy(end, out->data + known->start, known->size);
    out->size += known->size;
    return true;
}

static inline void remember(const struct encoder *encoder, struct memo memo) {
    memo.size = encoder->json.out->size - memo.start;
    *memo_slot(&memo) = memo;
}

/* Puts the member that failed, a name or else a position, at the front of the path. */
static bool blame(struct encoder *encoder, const char *name, lua_Integer ordinal) {
    if (encoder->level && encoder->level->depth > PATH_LEVELS_SHOWN)
        return false;
    char *rest = buffer_take(&encoder->path);
    if (name)
        buffer_printf(&encoder->path, ".%.40s%s", name, rest);
    else
        buffer_printf(&encoder->path, "[%lld]%s", ordinal, rest);
    free(rest);
    return false;
}

/* The key is at `value - 1`. */
static bool write_member(struct encoder *encoder, int value, enum data_form form) {
    if (lua_type(encoder->L, value - 1) != LUA_TSTRING)
        return refuse(encoder, "a table whose keys are neither all strings nor 1 to n");
    struct slice name = string_at(encoder->L, value - 1);
    struct memo memo = memo_of(encoder, name.data, 0, DATA_PLAIN);
    if (!recall(encoder, &memo)) {
        json_key(&encoder->json, name);
        remember(encoder, memo);
    }
    encoder->json.needs_comma = false;
    return write_value(encoder, value, form) || blame(encoder, name.data, 0);
}

static lua_Integer count_keys(lua_State *L, int table) {
    lua_Integer count = 0;
    for (lua_pushnil(L); lua_next(L, table); lua_pop(L, 1))
        count++;
    return count;
}

static bool write_items(struct encoder *encoder, int table, enum data_form form, bool as_lines) {
    lua_State *L = encoder->L;
    int value = lua_gettop(L) + 1;
    bool is_batch = !lua_istable(L, table);
    lua_Integer count = is_batch ? luaL_len(L, table) : count_keys(L, table);
    for (lua_Integer i = 1; i <= count; i++) {
        if ((is_batch ? lua_geti(L, table, i) : lua_rawgeti(L, table, i)) == LUA_TNIL)
            return refuse(encoder, "a sparse array, or one with other keys too; fill holes with "
                                   "json.null, or make the keys strings");
        if (!write_value(encoder, value, form))
            return blame(encoder, NULL, i);
        lua_settop(L, value - 1);
        if (as_lines) {
            buffer_put_byte(encoder->json.out, '\n');
            encoder->json.needs_comma = false;
        }
    }
    return true;
}

static bool write_array(struct encoder *encoder, int table, enum data_form form) {
    json_open(&encoder->json, '[');
    bool written = write_items(encoder, table, form, false);
    json_close(&encoder->json, ']');
    return written;
}

static bool write_plain_table(struct encoder *encoder, int table, enum data_form form) {
    lua_State *L = encoder->L;
    int key = lua_gettop(L) + 1;
    lua_pushnil(L);
    bool more = lua_next(L, table);
    if (more ? lua_isinteger(L, key) : data_is_marked_array(L, table))
        return write_array(encoder, table, form);
    if (!more && errors_is_error(L, table))
        return luaL_callmeta(L, table, "__tostring") && write_value(encoder, key, DATA_PLAIN);
    json_open(&encoder->json, '{');
    for (; more; more = lua_next(L, table)) {
        if (!write_member(encoder, key + 1, DATA_PLAIN))
            return false;
        lua_settop(L, key);
    }
    json_close(&encoder->json, '}');
    return true;
}

/* The keys that a script has added to a row. */
static bool write_additions(struct encoder *encoder, int row, int columns, int column_count) {
    lua_State *L = encoder->L;
    lua_createtable(L, 0, column_count);
    int known = lua_gettop(L);
    for (int i = 1; i <= column_count; i++) {
        lua_rawgeti(L, columns, i);
        lua_pushboolean(L, true);
        lua_rawset(L, known);
    }
    for (lua_pushnil(L); lua_next(L, row); lua_settop(L, known + 1)) {
        lua_pushvalue(L, -2);
        if (lua_rawget(L, known) == LUA_TNIL && !write_member(encoder, known + 2, DATA_PLAIN))
            return false;
    }
    return true;
}

/* The row's forms and columns are on top of the stack. */
static bool write_row(struct encoder *encoder, int row) {
    lua_State *L = encoder->L;
    int columns = lua_gettop(L);
    struct slice forms = string_at(L, columns - 1);
    lua_Integer present = 0;
    json_open(&encoder->json, '{');
    for (size_t i = 0; i < forms.size; i++) {
        lua_rawgeti(L, columns, (lua_Integer)i + 1);
        lua_pushvalue(L, -1);
        bool is_present = lua_rawget(L, row) != LUA_TNIL;
        present += is_present;
        if ((is_present || forms.data[i] != DATA_UNSENT) &&
            !write_member(encoder, columns + 2, (enum data_form)forms.data[i]))
            return false;
        lua_settop(L, columns);
    }
    if (count_keys(L, row) > present && !write_additions(encoder, row, columns, (int)forms.size))
        return false;
    json_close(&encoder->json, '}');
    return true;
}

static bool push_row_layout(lua_State *L, int table) {
    return luaL_getmetafield(L, table, DATA_ROW_FORMS) == LUA_TSTRING &&
           luaL_getmetafield(L, table, DATA_ROW_COLUMNS) == LUA_TTABLE;
}

static bool write_table(struct encoder *encoder, int table, enum data_form form) {
    lua_State *L = encoder->L;
    struct level level = {lua_topointer(L, table), encoder->level,
                          encoder->level ? encoder->level->depth + 1 : 1};
    for (const struct level *outer = level.outer; outer; outer = outer->outer)
        if (outer->table == level.table)
            return refuse(encoder, "a cyclic table, one that contains itself");
    if (level.depth > JSON_MAX_DEPTH || !lua_checkstack(L, SLOTS_PER_LEVEL))
        return refuse(encoder, "tables nested more than 1000 deep");
    struct memo memo = memo_of(encoder, level.table, level.depth, form);
    if (recall(encoder, &memo))
        return true;
    encoder->level = &level;
    bool written = push_row_layout(L, table) ? write_row(encoder, table)
                                             : write_plain_table(encoder, table, form);
    encoder->level = level.outer;
    remember(encoder, memo);
    return written;
}

static bool write_string(struct encoder *encoder, struct slice text, enum data_form form) {
    if (form == DATA_BINARY)
        json_base64(&encoder->json, text);
    else if ((form == DATA_JSON || form == DATA_JSON_ARRAY) && json_well_formed(text))
        json_embed(&encoder->json, text);
    else
        json_string(&encoder->json, text);
    return true;
}

/* `index` is absolute. It may leave values on the stack. */
static bool write_value(struct encoder *encoder, int index, enum data_form form) {
    lua_State *L = encoder->L;
    if (encoder->json.out->size > encoder->limit)
        return refuse(encoder, "a value whose JSON is larger than the script's memory_limit");
    switch (lua_type(L, index)) {
    case LUA_TSTRING:
        return write_string(encoder, string_at(L, index), form);
    case LUA_TNUMBER:
        if (lua_isinteger(L, index))
            json_integer(&encoder->json, lua_tointeger(L, index));
        else
            json_double(&encoder->json, lua_tonumber(L, index));
        return true;
    case LUA_TBOOLEAN:
        json_boolean(&encoder->json, lua_toboolean(L, index));
        return true;
    case LUA_TTABLE:
        /* A table in a json column is a document that the script has decoded. */
        return write_table(encoder, index, form == DATA_JSON ? DATA_PLAIN : form);
    case LUA_TUSERDATA: /* a batch, or a time */
        if (luaL_testudata(L, index, ROW_LIST_TYPE))
            return write_array(encoder, index, form);
        if (!luaL_callmeta(L, index, "__tostring"))
            return refuse(encoder, "an object of the host, such as a channel");
        return write_string(encoder, string_at(L, -1), DATA_PLAIN);
    case LUA_TFUNCTION:
        return refuse(encoder, "a function");
    case LUA_TTHREAD:
        return refuse(encoder, "a coroutine");
    default: /* nil and json.null */
        json_null(&encoder->json);
        return true;
    }
}

static bool write_lines(struct encoder *encoder, int list, enum data_form form) {
    struct level level = {lua_topointer(encoder->L, list), NULL, 0};
    encoder->level = &level;
    bool written = write_items(encoder, list, form, true);
    encoder->level = NULL;
    return written;
}

static struct error *encode(lua_State *L, int index,
                            bool (*write)(struct encoder *, int, enum data_form),
                            struct slice *text) {
    static struct buffer out;
    static uint64_t calls;
    buffer_clear(&out);
    struct encoder encoder = {
        .L = L, .number = ++calls, .json.out = &out, .limit = script_memory_limit(script_of(L))};
    int top = lua_gettop(L);
    bool written = write(&encoder, lua_absindex(L, index), DATA_PLAIN);
    lua_settop(L, top);
    *text = buffer_slice(&out);
    if (written)
        return NULL;
    buffer_clear(&out);
    struct error *error = error_new(ERROR_INVALID, "cannot encode $%s as JSON: it is %s",
                                    buffer_text(&encoder.path), encoder.problem);
    buffer_free(&encoder.path);
    return error;
}

struct error *json_encode_value(lua_State *L, int index, struct slice *text) {
    return encode(L, index, write_value, text);
}

struct error *json_encode_lines(lua_State *L, int index, struct slice *text) {
    return encode(L, index, write_lines, text);
}
