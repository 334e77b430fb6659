/* The items of a list as JSON. An item that is still encoded is written from its bytes, and a table
 * with its fields in the same order, so that both give the same text. */
#include "consumers/sink/batch.h"

#include "data/value/json_lua.h"
#include "data/value/value_json.h"
#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"

#define ENCODER_TYPE "batch encoder"

enum { LIST = 1, OPTIONS };
/* A piece is small enough for the processor's cache, and large enough to be worth a write. */
enum { PIECE_BYTES = 512 << 10 };

/* The order in which pipeline/event/change.c writes the fields of a change and of a column. */
static const char *const change_fields[] = {
    "op",          "schema",         "table",         "relation",         "prefix",
    "content",     "content_base64", "transactional", "before",           "after",
    "unchanged",   "source",         "source_id",     "generation",       "cursor",
    "transaction", "commit_time",    "lsn",           "commit_lsn",       "xid",
    "actor",       "primary_key",    "columns",       "ends_transaction", NULL};
static const char *const full_fields[] = {"name",       "type",      "id",       "kind",
                                          "element",    "precision", "scale",    "not_null",
                                          "deferrable", "masked",    "identity", NULL};
static const char *const brief_fields[] = {"name", "type", "masked", "identity", NULL};

/* A userdata, so that an error leaks nothing. */
struct encoder {
    struct change_writer changes;
    struct buffer out;
    struct buffer columns; /* the text of `columns_table`, which the changes of a table share */
    const void *columns_table;
    /* For `pieces`. */
    size_t next;
    size_t given;
};

static int release(lua_State *L) {
    struct encoder *encoder = luaL_checkudata(L, 1, ENCODER_TYPE);
    change_writer_free(&encoder->changes);
    buffer_free(&encoder->out);
    buffer_free(&encoder->columns);
    encoder->columns_table = NULL;
    encoder->given = 0;
    return 0;
}

/* Pushes an option, or its default. */
static struct slice push_option(lua_State *L, const char *name, const char *usual) {
    if (lua_isnil(L, OPTIONS))
        lua_pushnil(L);
    else
        lua_getfield(L, OPTIONS, name);
    if (!lua_isnil(L, -1) && lua_type(L, -1) != LUA_TSTRING)
        luaL_error(L, "the option `%s` must be a string", name);
    return lua_isnil(L, -1) ? slice_of(usual) : binding_check_bytes(L, -1);
}

static struct encoder *push_encoder(lua_State *L) {
    static const char *const forms[] = {"full", "brief", "none"};
    lua_settop(L, OPTIONS);
    luaL_argexpected(L, lua_isnil(L, OPTIONS) || lua_istable(L, OPTIONS), OPTIONS, "table");
    struct slice wanted = push_option(L, "columns", forms[COLUMNS_FULL]);
    size_t form = 0;
    while (form < COUNT_OF(forms) && !slice_equal(wanted, slice_of(forms[form])))
        form++;
    luaL_argcheck(L, form < COUNT_OF(forms), OPTIONS, "`columns` must be full, brief or none");
    struct encoder *encoder = binding_push_object(L, ENCODER_TYPE, sizeof *encoder, 0);
    encoder->changes.columns = (enum columns_form)form;
    return encoder;
}

/* The functions below write the value on top of the stack, and leave it there. */

static void write_plain(lua_State *L, struct json_writer *json) {
    struct slice text;
    struct error *error = json_encode_value(L, -1, &text);
    if (error)
        errors_raise(L, error);
    json_raw(json, text);
}

static bool push_member(lua_State *L, const char *name) {
    lua_pushstring(L, name);
    if (lua_rawget(L, -2) != LUA_TNIL)
        return true;
    lua_pop(L, 1);
    return false;
}

static void write_columns(lua_State *L, struct json_writer *json, const char *const *fields) {
    json_open(json, '[');
    for (lua_Integer i = 1; lua_rawgeti(L, -1, i) == LUA_TTABLE; i++) {
        json_open(json, '{');
        for (const char *const *name = fields; *name; name++) {
            if (!push_member(L, *name))
                continue;
            json_key(json, slice_of(*name));
            write_plain(L, json);
            lua_pop(L, 1);
        }
        json_close(json, '}');
        lua_pop(L, 1);
    }
    lua_pop(L, 1);
    json_close(json, ']');
}

static void write_member(lua_State *L, struct encoder *encoder, struct json_writer *json,
                         const char *name) {
    enum columns_form form = encoder->changes.columns;
    bool is_columns = strcmp(name, "columns") == 0 && lua_istable(L, -1);
    if (is_columns && form == COLUMNS_NONE)
        return;
    json_key(json, slice_of(name));
    if (!is_columns) {
        write_plain(L, json);
        return;
    }
    if (encoder->columns_table != lua_topointer(L, -1)) {
        encoder->columns.size = 0;
        write_columns(L, &(struct json_writer){.out = &encoder->columns},
                      form == COLUMNS_BRIEF ? brief_fields : full_fields);
        encoder->columns_table = lua_topointer(L, -1);
    }
    json_raw(json, buffer_slice(&encoder->columns));
}

static bool is_change_field(const char *name) {
    const char *const *field = change_fields;
    while (*field && strcmp(*field, name) != 0)
        field++;
    return *field;
}

/* Whatever is no change, such as a row or a feed's envelope, is written as json.encode does. */
static void write_table(lua_State *L, struct encoder *encoder, struct json_writer *json) {
    int top = lua_gettop(L);
    bool is_change = lua_istable(L, top) && !lua_getmetatable(L, top) && push_member(L, "op");
    lua_settop(L, top);
    if (!is_change) {
        write_plain(L, json);
        return;
    }
    json_open(json, '{');
    for (const char *const *name = change_fields; *name; name++, lua_settop(L, top))
        if (push_member(L, *name))
            write_member(L, encoder, json, *name);
    for (lua_pushnil(L); lua_next(L, top); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TSTRING)
            luaL_error(L, "cannot encode a change as JSON: one of its keys is not a string");
        if (!is_change_field(lua_tostring(L, -2)))
            write_member(L, encoder, json, lua_tostring(L, -2));
    }
    json_close(json, '}');
}

/* Appends item `i`, and returns whether it exists. A row that does not is written as null. */
static bool write_item(lua_State *L, struct encoder *encoder, const struct items *items, size_t i) {
    struct json_writer json = {.out = &encoder->out};
    const struct event *event = items_event(L, items, i);
    bool exists = true, ends;
    if (!event) {
        exists = !lua_isnil(L, -1);
        write_table(L, encoder, &json);
        lua_pop(L, 1);
    } else if (!items->side) {
        encoder->changes.origin = items->loan->batch->origin;
        change_writer_put(&encoder->changes, &json, event);
        if (items_end(items, event, &ends) && !change_ends_transaction(event)) {
            encoder->out.size--;
            json_boolean_field(&json, "ends_transaction", ends);
            json_close(&json, '}');
        }
    } else if (event_row(event, items->side).data) {
        row_write_json(&json, event->relation, event_row(event, items->side));
    } else {
        exists = false;
        json_null(&json);
    }
    return exists;
}

/* encode(list, options) */
static int encode(lua_State *L) {
    struct encoder *encoder = push_encoder(L);
    lua_toclose(L, -1);
    struct slice open = push_option(L, "open", ""), close = push_option(L, "close", "");
    struct slice separator = push_option(L, "separator", "\n");
    bool ends_lines = lua_isnil(L, -1);
    struct items items = items_open(L, LIST);
    size_t limit = script_memory_limit(script_of(L));
    buffer_put(&encoder->out, open.data, open.size);
    for (size_t i = 0; i < items.count; i++) {
        write_item(L, encoder, &items, i);
        if (ends_lines || i + 1 < items.count)
            buffer_put(&encoder->out, separator.data, separator.size);
        if (encoder->out.size > limit)
            return luaL_error(L, "the batch's JSON is larger than the script's memory_limit");
    }
    buffer_put(&encoder->out, close.data, close.size);
    binding_push_bytes(L, buffer_slice(&encoder->out));
    return 1;
}

/* encode_each(list, options) */
static int encode_each(lua_State *L) {
    struct encoder *encoder = push_encoder(L);
    lua_toclose(L, -1);
    struct items items = items_open(L, LIST);
    lua_createtable(L, (int)items.count, 0);
    for (size_t i = 0; i < items.count; i++) {
        encoder->out.size = 0;
        if (!write_item(L, encoder, &items, i))
            continue;
        binding_push_bytes(L, buffer_slice(&encoder->out));
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

/* Its upvalues are the list and the encoder. */
static int next_piece(lua_State *L) {
    struct encoder *encoder = lua_touserdata(L, lua_upvalueindex(2));
    struct buffer *out = &encoder->out;
    if (encoder->given == 0 || encoder->given == out->size) {
        lua_pushvalue(L, lua_upvalueindex(1));
        struct items items = items_open(L, lua_gettop(L));
        encoder->given = out->size = 0;
        encoder->columns_table = NULL;
        for (; encoder->next < items.count && out->size < PIECE_BYTES; encoder->next++) {
            write_item(L, encoder, &items, encoder->next);
            buffer_put_byte(out, '\n');
        }
    }
    size_t start = encoder->given, left = out->size - start;
    if (left == 0)
        return 0;
    size_t size = left < (size_t)2 * PIECE_BYTES ? left : PIECE_BYTES;
    lua_pushlstring(L, out->data + start, size);
    encoder->given += size;
    lua_pushinteger(L, (lua_Integer)out->size);
    lua_pop(L, start > 0);
    return start > 0 ? 1 : 2;
}

/* pieces(list, options): the loop closes the encoder. */
static int pieces(lua_State *L) {
    push_encoder(L);
    int encoder = lua_gettop(L);
    items_open(L, LIST);
    lua_pushvalue(L, LIST);
    lua_pushvalue(L, encoder);
    lua_pushcclosure(L, next_piece, 2);
    lua_pushnil(L);
    lua_pushnil(L);
    lua_pushvalue(L, encoder);
    return 4;
}

void batch_open_json(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"encode", encode}, {"encode_each", encode_each}, {"pieces", pieces}, {NULL, NULL}};
    binding_define(L, ENCODER_TYPE, NULL,
                   (luaL_Reg[]){{"__close", release}, {"__gc", release}, {NULL, NULL}});
    luaL_setfuncs(L, functions, 0);
}
