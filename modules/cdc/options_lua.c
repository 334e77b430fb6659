#include "modules/cdc/options_lua.h"

#include <inttypes.h>

enum { MOST_BUFFERED = 65536 };

/* Each reader takes the value on top of the stack. */

/* NULL unless it is a string that is not empty and holds no NUL. */
static const char *to_name(lua_State *L) {
    size_t size = 0;
    const char *text = lua_type(L, -1) == LUA_TSTRING ? lua_tolstring(L, -1, &size) : NULL;
    return size && strlen(text) == size ? text : NULL;
}

static struct error *read_names(lua_State *L, struct stream *stream,
                                struct error *(*add)(struct stream *stream, const char *name)) {
    if (!lua_istable(L, -1))
        return error_new(ERROR_INVALID, "must be a list of names");
    lua_Integer count = (lua_Integer)lua_rawlen(L, -1);
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        lua_Integer ordinal = lua_isinteger(L, -2) ? lua_tointeger(L, -2) : 0;
        if (ordinal < 1 || ordinal > count || !to_name(L))
            return error_new(ERROR_INVALID, "must be a list of names");
        TRY(add(stream, to_name(L)));
    }
    return NULL;
}

static struct error *add_table(struct stream *stream, const char *name) {
    stream_add_table(stream, name);
    return NULL;
}

static struct error *read_count(lua_State *L, int64_t most, int64_t *count) {
    *count = lua_type(L, -1) == LUA_TNUMBER ? lua_tointeger(L, -1) : 0;
    if (*count < 1 || *count > most)
        return error_new(ERROR_INVALID, "must be an integer from 1 to %" PRId64, most);
    return NULL;
}

static struct error *read_option(lua_State *L, const char *name, struct stream *stream) {
    if (strcmp(name, "tables") == 0)
        return read_names(L, stream, add_table);
    if (strcmp(name, "ops") == 0)
        return read_names(L, stream, stream_add_op);
    /* `buffer` bounds how many changes wait as Lua tables. A change becomes a table only when the
     * script receives it, so none ever waits, and the option is checked but not used. */
    if (strcmp(name, "buffer") == 0)
        return read_count(L, MOST_BUFFERED, &(int64_t){0});
    if (strcmp(name, "max_bytes") == 0)
        return read_count(L, INT64_MAX / 2, &stream->max_bytes);
    if (strcmp(name, "snapshot") == 0) {
        stream->snapshot = lua_toboolean(L, -1);
        return lua_isboolean(L, -1) ? NULL : error_new(ERROR_INVALID, "must be true or false");
    }
    if (strcmp(name, "after") == 0) {
        stream->after = text_copy(to_name(L));
        return stream->after ? NULL : error_new(ERROR_INVALID, "must be the cursor of a change");
    }
    return error_new(ERROR_INVALID, "is unknown; the options are tables, ops, buffer, max_bytes, "
                                    "snapshot and after");
}

static struct error *read_table(lua_State *L, int index, struct stream *stream) {
    if (lua_isnoneornil(L, index))
        return NULL;
    if (!lua_istable(L, index))
        return error_new(ERROR_INVALID, "the options must be a table");
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TSTRING)
            return error_new(ERROR_INVALID, "each option needs a name");
        const char *name = lua_tostring(L, -2);
        TRY(error_wrap(read_option(L, name, stream), "option %s", name));
    }
    return NULL;
}

struct error *stream_read_options(lua_State *L, int index, struct stream *stream) {
    int top = lua_gettop(L);
    stream->max_bytes = STREAM_DEFAULT_BYTES;
    struct error *error = read_table(L, index, stream);
    if (!stream->ops)
        stream->ops = OPS_CHANGES;
    lua_settop(L, top);
    return error;
}
