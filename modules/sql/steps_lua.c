#include "modules/sql/steps_lua.h"

#include "data/value/value_lua.h"
#include "modules/sql/params_lua.h"
#include "runtime/script/binding.h"

#define READER_TYPE "sql rows"

/* Reads the fields of rows. It is a userdata, so that an error leaks nothing. */
struct reader {
    size_t count;                    /* of fields */
    struct buffer *arrays;           /* one for each, or NULL */
    const struct relation *relation; /* that of the last row */
    size_t *indexes;                 /* of each field among its columns, or SIZE_MAX */
    struct slice *values;            /* of its columns */
};

static int reader_release(lua_State *L) {
    struct reader *reader = lua_touserdata(L, 1);
    for (size_t i = 0; reader->arrays && i < reader->count; i++)
        buffer_free(&reader->arrays[i]);
    free(reader->arrays);
    free(reader->indexes);
    free(reader->values);
    *reader = (struct reader){0};
    return 0;
}

/* Appends a value as it would be had it gone through Lua, where JSON and masks are plain text. */
static void put_value(struct buffer *out, struct slice encoded) {
    enum value_tag tag = value_tag_of(encoded);
    struct bytes in = bytes_of(encoded);
    if (!value_is_sent(tag)) {
        value_put_tag(out, VALUE_NULL);
    } else if (tag < VALUE_JSON) {
        buffer_put(out, encoded.data, encoded.size);
    } else if (tag != VALUE_ARRAY) {
        value_put_bytes(out, VALUE_TEXT, value_read(&in).bytes);
    } else {
        struct value array = value_read(&in);
        value_put_tag(out, VALUE_ARRAY);
        for (struct bytes elements = bytes_of(array.bytes); bytes_left(&elements);)
            put_value(out, value_take(&elements));
        value_put_end(out, array.integer);
    }
}

static void find_indexes(lua_State *L, int fields, struct reader *reader,
                         const struct relation *relation) {
    reader->relation = relation;
    reader->values =
        memory_resize(reader->values, relation->column_count + 1, sizeof(struct slice));
    for (size_t i = 0; i < reader->count; i++) {
        bool is_name = lua_rawgeti(L, fields, (lua_Integer)i + 1) == LUA_TSTRING;
        const struct column *column =
            is_name ? relation_column(relation, lua_tostring(L, -1)) : NULL;
        reader->indexes[i] = column ? (size_t)(column - relation->columns) : SIZE_MAX;
        lua_pop(L, 1);
    }
}

static void put_encoded_row(struct reader *reader, struct slice row, struct buffer *outs,
                            size_t stride) {
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < reader->relation->column_count; i++)
        reader->values[i] = value_take(&in);
    for (size_t i = 0; i < reader->count; i++, outs += stride) {
        size_t index = reader->indexes[i];
        put_value(outs, index == SIZE_MAX ? (struct slice){0} : reader->values[index]);
    }
}

static struct reader *push_reader(lua_State *L, size_t count, bool as_arrays) {
    if (luaL_getmetatable(L, READER_TYPE) == LUA_TNIL)
        binding_define(L, READER_TYPE, NULL,
                       (luaL_Reg[]){{"__close", reader_release}, {"__gc", reader_release}, {0}});
    struct reader *reader = binding_push_object(L, READER_TYPE, sizeof *reader, 0);
    lua_toclose(L, -1);
    reader->count = count;
    reader->indexes = memory_resize(NULL, count, sizeof *reader->indexes);
    reader->arrays = as_arrays ? memory_alloc(count * sizeof *reader->arrays) : NULL;
    return reader;
}

/* The number of names in a list, or 0 if it is none. */
static size_t count_names(lua_State *L, int list) {
    size_t count = 0;
    for (; lua_istable(L, list) && lua_rawgeti(L, list, (lua_Integer)count + 1) != LUA_TNIL;
         count++)
        lua_pop(L, 1);
    return count;
}

static struct error *read_rows(lua_State *L, int rows, int fields, bool as_arrays,
                               struct sql_request *step) {
    const struct row_list *lazy = luaL_testudata(L, rows, ROW_LIST_TYPE);
    size_t width = step->column_count = count_names(L, fields);
    if (!width || !(lazy || lua_istable(L, rows)))
        return error_new(ERROR_INVALID, "it needs a list of `rows` and one or more `fields`");
    size_t count = lazy ? lazy->count : lua_rawlen(L, rows);
    struct reader *reader = push_reader(L, width, as_arrays);
    struct buffer *outs = as_arrays ? reader->arrays : &step->params;
    for (size_t i = 0; i < count; i++) {
        struct slice row;
        const struct relation *relation = lazy ? lazy->row_at(L, rows, i, &row) : NULL;
        if (!lazy)
            lua_rawgeti(L, rows, (lua_Integer)i + 1);
        if (relation && relation != reader->relation)
            find_indexes(L, fields, reader, relation);
        if (relation)
            put_encoded_row(reader, row, outs, as_arrays);
        else
            TRY(error_wrap(params_put_row(L, fields, outs, as_arrays), "row %zu", i + 1));
    }
    for (size_t i = 0; as_arrays && i < width; i++) {
        value_put_tag(&step->params, VALUE_ARRAY);
        buffer_put(&step->params, outs[i].data, outs[i].size);
        value_put_tag(&step->params, VALUE_END);
    }
    step->has_params = true;
    step->param_count = as_arrays ? width : count * width;
    return NULL;
}

static struct error *read_columns(lua_State *L, int names, struct sql_request *step) {
    if (count_names(L, names) != step->column_count)
        return error_new(ERROR_INVALID, "it needs one of `columns` for each of `fields`");
    lua_pushliteral(L, "");
    for (size_t i = 0; i < step->column_count; i++) {
        lua_rawgeti(L, names, (lua_Integer)i + 1);
        const char *escaped = luaL_gsub(L, binding_check_text(L, -1), "\"", "\"\"");
        lua_pushfstring(L, "%s%s\"%s\"", lua_tostring(L, -3), i ? ", " : "", escaped);
        lua_replace(L, -4);
        lua_pop(L, 2);
    }
    step->columns = text_copy(lua_tostring(L, -1));
    return NULL;
}

/* Pushes a field of a step, and gives its index. */
static int push_field(lua_State *L, int step, const char *name) {
    lua_pushstring(L, name);
    lua_rawget(L, step);
    return lua_gettop(L);
}

static struct error *read_text(lua_State *L, int index, struct sql_request *step) {
    if (lua_type(L, index) != LUA_TSTRING)
        return error_new(ERROR_INVALID, "a step is a text, {text, params} or {copy = table, ...}");
    step->text = text_copy(binding_check_text(L, index));
    return NULL;
}

/* The step is on top of the stack. */
static struct error *read_step(lua_State *L, struct sql_request *step) {
    int index = lua_gettop(L);
    if (!lua_istable(L, index))
        return read_text(L, index, step);
    int copy = push_field(L, index, "copy"), columns = push_field(L, index, "columns");
    int rows = push_field(L, index, "rows"), fields = push_field(L, index, "fields");
    if (!lua_isnil(L, copy)) {
        step->action = SQL_COPY;
        step->may_be_binary = lua_toboolean(L, push_field(L, index, "binary"));
        TRY(read_text(L, copy, step));
        TRY(read_rows(L, rows, fields, false, step));
        return read_columns(L, lua_isnil(L, columns) ? fields : columns, step);
    }
    lua_rawgeti(L, index, 1);
    TRY(read_text(L, -1, step));
    if (!lua_isnil(L, rows))
        return read_rows(L, rows, fields, lua_toboolean(L, push_field(L, index, "arrays")), step);
    lua_rawgeti(L, index, 2);
    return params_encode(L, lua_gettop(L), step);
}

struct error *steps_read(lua_State *L, int list, struct sql_request *request) {
    size_t count = lua_rawlen(L, list);
    luaL_checkstack(L, 2 * LUA_MINSTACK, NULL);
    request->steps = memory_alloc((count + 1) * sizeof *request->steps);
    for (int top = lua_gettop(L); request->step_count < count; lua_settop(L, top)) {
        struct sql_request *step = &request->steps[request->step_count++];
        *step = (struct sql_request){.action = SQL_EXECUTE};
        lua_rawgeti(L, list, (lua_Integer)request->step_count);
        struct error *error = read_step(L, step);
        if (error) {
            sql_request_free(step);
            return sql_blame_step(error, --request->step_count);
        }
    }
    return NULL;
}
