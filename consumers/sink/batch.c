#include "consumers/sink/batch.h"

#include "pipeline/event/change_lua.h"
#include "runtime/entry/module.h"
#include "runtime/script/binding.h"

#define LOAN_TYPE "batch loan"

/* The user values of a list. The lists that are made from another share them. */
enum { LIST_BUILT = 1, LIST_OWNER, LIST_FACTORY };

struct list_object {
    struct row_list rows;
    enum side side;
    bool has_indexes;
    uint32_t indexes[];
};

static const char *const side_names[] = {"", "before", "after", NULL};

void loan_end(struct loan **holder) {
    if (*holder)
        **holder = (struct loan){.has_built = (*holder)->has_built};
    *holder = NULL;
}

static int collect_loan(lua_State *L) {
    struct loan *loan = lua_touserdata(L, 1);
    if (loan->holder)
        loan_end(loan->holder);
    return 0;
}

static struct items open_object(lua_State *L, int list) {
    const struct list_object *object = lua_touserdata(L, list);
    int top = lua_gettop(L);
    for (int slot = LIST_BUILT; slot <= LIST_FACTORY; slot++)
        lua_getiuservalue(L, list, slot);
    return (struct items){
        .count = object->rows.count,
        .side = object->side,
        .indexes = object->has_indexes ? object->indexes : NULL,
        .loan = lua_touserdata(L, top + LIST_OWNER),
        .built = top + LIST_BUILT,
        .owner = top + LIST_OWNER,
        .factory = top + LIST_FACTORY,
    };
}

struct items items_open(lua_State *L, int list) {
    if (!lua_istable(L, list)) {
        luaL_checkudata(L, list, ROW_LIST_TYPE);
        return open_object(L, list);
    }
    int top = lua_gettop(L);
    lua_pushvalue(L, list);
    lua_settop(L, top + LIST_FACTORY);
    return (struct items){.count = lua_rawlen(L, list), .built = top + LIST_BUILT};
}

static size_t index_of(const struct items *items, size_t i) {
    return items->indexes ? items->indexes[i] : i;
}

/* Replaces the table on top of the stack with one of its fields, and anything else with nil. No
 * metamethod runs, so a loan cannot end meanwhile. */
static void take_field(lua_State *L, const char *name) {
    if (lua_istable(L, -1)) {
        lua_pushstring(L, name);
        lua_rawget(L, -2);
    } else {
        lua_pushnil(L);
    }
    lua_remove(L, -2);
}

const struct event *items_event(lua_State *L, const struct items *items, size_t i) {
    const struct loan *loan = items->loan;
    size_t index = index_of(items, i);
    if (!loan || loan->has_built) {
        if (lua_rawgeti(L, items->built, (lua_Integer)index + 1) != LUA_TNIL || !loan) {
            if (items->side)
                take_field(L, side_names[items->side]);
            return NULL;
        }
        lua_pop(L, 1);
    }
    if (loan->batch)
        return &loan->batch->events[index];
    luaL_error(L, "a lazy batch can be read only until its handler returns; "
                  "index the changes that you want to keep before that");
    return NULL;
}

bool items_end(const struct items *items, const struct event *event, bool *ends) {
    const struct batch *batch = items->loan->batch;
    *ends = batch->ends[event - batch->events] != ENDS_NOTHING;
    return items->loan->marks_ends;
}

static void push_change(lua_State *L, const struct items *items, const struct event *event,
                        bool with_rows) {
    struct event shown = *event;
    if (!with_rows)
        shown.before = shown.after = (struct slice){0};
    change_push(L, items->factory, &shown);
    bool ends;
    if (items_end(items, event, &ends)) {
        lua_pushboolean(L, ends);
        lua_setfield(L, -2, "ends_transaction");
    }
}

/* Builds the change, and keeps it so that a script always gets the same table. */
static void push_item(lua_State *L, const struct items *items, size_t i) {
    const struct event *event = items_event(L, items, i);
    if (!event)
        return;
    if (items->side && !event_row(event, items->side).data) {
        lua_pushnil(L);
        return;
    }
    push_change(L, items, event, true);
    lua_pushvalue(L, -1);
    lua_rawseti(L, items->built, (lua_Integer)index_of(items, i) + 1);
    items->loan->has_built = true;
    if (items->side)
        take_field(L, side_names[items->side]);
}

static const struct relation *row_at(lua_State *L, int list, size_t i, struct slice *row) {
    struct items items = open_object(L, list);
    const struct event *event = items_event(L, &items, i);
    if (event && items.side && (*row = event_row(event, items.side)).data) {
        lua_settop(L, items.built - 1);
        return event->relation;
    }
    if (event)
        push_item(L, &items, i);
    lua_replace(L, items.built);
    lua_settop(L, items.built);
    return NULL;
}

/* Whether the argument is the number of an item, which it gives from 0. */
static bool to_item(lua_State *L, int index, const struct items *items, size_t *i) {
    *i = (size_t)lua_tointeger(L, index) - 1;
    return lua_type(L, index) == LUA_TNUMBER && *i < items->count;
}

static int list_index(lua_State *L) {
    struct items items = open_object(L, 1);
    size_t i;
    if (!to_item(L, 2, &items, &i))
        return 0;
    push_item(L, &items, i);
    return 1;
}

static int list_length(lua_State *L) {
    lua_pushinteger(L, (lua_Integer)((const struct row_list *)lua_touserdata(L, 1))->count);
    return 1;
}

static int list_next(lua_State *L) {
    lua_Integer i = (lua_Integer)((lua_Unsigned)luaL_checkinteger(L, 2) + 1);
    lua_pushinteger(L, i);
    return lua_geti(L, 1, i) == LUA_TNIL ? 1 : 2;
}

static int list_pairs(lua_State *L) {
    lua_pushcfunction(L, list_next);
    lua_pushvalue(L, 1);
    lua_pushinteger(L, 0);
    return 3;
}

/* Pushes a list that shares the three values from `built` on. The caller fills in any places. */
static struct list_object *push_list(lua_State *L, int built, size_t count, bool has_indexes) {
    static const luaL_Reg metamethods[] = {
        {"__index", list_index}, {"__len", list_length}, {"__pairs", list_pairs}, {NULL, NULL}};
    if (luaL_getmetatable(L, ROW_LIST_TYPE) == LUA_TNIL) {
        binding_define(L, LOAN_TYPE, NULL, (luaL_Reg[]){{"__gc", collect_loan}, {NULL, NULL}});
        binding_define(L, ROW_LIST_TYPE, NULL, metamethods);
    }
    lua_pop(L, 1);
    size_t size = sizeof(struct list_object) + (has_indexes ? count * sizeof(uint32_t) : 0);
    struct list_object *object = binding_push_object(L, ROW_LIST_TYPE, size, LIST_FACTORY);
    object->rows = (struct row_list){count, row_at};
    object->has_indexes = has_indexes;
    for (int slot = LIST_BUILT; slot <= LIST_FACTORY; slot++) {
        lua_pushvalue(L, built + slot - LIST_BUILT);
        lua_setiuservalue(L, -2, slot);
    }
    return object;
}

void batch_push(lua_State *L, const struct batch *batch, bool marks_ends, struct loan **holder) {
    int built = lua_gettop(L);
    lua_newtable(L);
    struct loan *loan = lua_newuserdatauv(L, sizeof *loan, 0);
    lua_rotate(L, built, -1);
    push_list(L, built, batch->count, false);
    *loan = (struct loan){.batch = batch, .holder = holder, .marks_ends = marks_ends};
    lua_pushvalue(L, built + 1);
    luaL_setmetatable(L, LOAN_TYPE);
    *holder = loan;
    lua_pop(L, 1);
    lua_replace(L, built);
    lua_settop(L, built);
}

/* rows(changes, side) */
static int batch_rows(lua_State *L) {
    enum side side = SIDE_BEFORE + luaL_checkoption(L, 2, NULL, side_names + SIDE_BEFORE);
    struct items items = items_open(L, 1);
    luaL_argcheck(L, !items.side, 1, "is a list of rows already");
    struct list_object *rows = push_list(L, items.built, items.count, items.indexes);
    rows->side = side;
    if (items.indexes)
        memcpy(rows->indexes, items.indexes, items.count * sizeof *items.indexes);
    return 1;
}

/* select(list, numbers), or select(list, first, last) */
static int batch_select(lua_State *L) {
    lua_settop(L, 3);
    struct items items = items_open(L, 1);
    bool is_range = !lua_istable(L, 2);
    lua_Integer first = is_range ? luaL_checkinteger(L, 2) : 1;
    lua_Integer last = is_range ? luaL_checkinteger(L, 3) : (lua_Integer)lua_rawlen(L, 2);
    luaL_argcheck(L, first >= 1 && (!is_range || last <= (lua_Integer)items.count), 2,
                  "the range is outside the list");
    size_t count = last < first ? 0 : (size_t)(last - first + 1);
    struct list_object *part = push_list(L, items.built, count, true);
    part->side = items.side;
    for (size_t n = 0; n < count; n++) {
        size_t i = (size_t)first - 1 + n;
        if (!is_range) {
            lua_rawgeti(L, 2, (lua_Integer)n + 1);
            luaL_argcheck(L, to_item(L, -1, &items, &i), 2, "a number is outside the list");
            lua_pop(L, 1);
        }
        part->indexes[n] = (uint32_t)index_of(&items, i);
    }
    return 1;
}

/* A field of changes, or a column of rows. */
struct field {
    const char *name;
    int of_change;
    const struct relation *relation; /* that of the last row */
    const struct column *column;
};

static struct field check_field(lua_State *L, int index, const struct items *items) {
    const char *name = binding_check_text(L, index);
    return (struct field){name, items->side ? -1 : change_field_of(name), NULL, NULL};
}

static void push_column(lua_State *L, const struct relation *relation, struct slice row,
                        struct field *field) {
    if (field->relation != relation) {
        field->relation = relation;
        field->column = relation_column(relation, field->name);
    }
    if (!row.data || !field->column) {
        lua_pushnil(L);
        return;
    }
    struct bytes in = bytes_of(row_column(row, (size_t)(field->column - relation->columns)));
    value_push(L, value_read(&in));
}

/* Returns whether there is such an item. */
static bool push_field(lua_State *L, const struct items *items, size_t i, struct field *field) {
    const struct event *event = items_event(L, items, i);
    if (event && items->side) {
        push_column(L, event->relation, event_row(event, items->side), field);
        return event_row(event, items->side).data;
    }
    if (event && field->of_change >= 0) {
        change_push_field(L, items->factory, event, field->of_change);
        return true;
    }
    if (event)
        push_item(L, items, i);
    bool exists = !lua_isnil(L, -1);
    take_field(L, field->name);
    return exists;
}

/* get(list, i, name) */
static int batch_get(lua_State *L) {
    lua_settop(L, 3);
    struct items items = items_open(L, 1);
    struct field field = check_field(L, 3, &items);
    size_t i;
    luaL_argcheck(L, to_item(L, 2, &items, &i), 2, "is outside the list");
    lua_pushboolean(L, push_field(L, &items, i, &field));
    return 2;
}

/* pluck(list, name) */
static int batch_pluck(lua_State *L) {
    lua_settop(L, 2);
    struct items items = items_open(L, 1);
    struct field field = check_field(L, 2, &items);
    lua_createtable(L, (int)items.count, 0);
    for (size_t i = 0; i < items.count; i++) {
        push_field(L, &items, i, &field);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

/* head(changes, i) */
static int batch_head(lua_State *L) {
    lua_settop(L, 2);
    struct items items = items_open(L, 1);
    size_t i;
    luaL_argcheck(L, !items.side, 1, "is a list of rows");
    luaL_argcheck(L, to_item(L, 2, &items, &i), 2, "is outside the list");
    const struct event *event = items_event(L, &items, i);
    if (event)
        push_change(L, &items, event, false);
    return 1;
}

/* table_id(changes, i) */
static int batch_table_id(lua_State *L) {
    lua_settop(L, 2);
    struct items items = items_open(L, 1);
    size_t i;
    luaL_argcheck(L, to_item(L, 2, &items, &i), 2, "is outside the list");
    const struct batch *batch = items.loan ? items.loan->batch : NULL;
    const struct relation *relation = batch ? batch->events[index_of(&items, i)].relation : NULL;
    lua_pushinteger(L, relation ? (lua_Integer)relation->table_id : 0);
    return 1;
}

/* Pops a value, and gives the bytes of the strings in it, down to those in a change's arrays. */
static size_t take_size(lua_State *L, int depth) {
    size_t size = lua_type(L, -1) == LUA_TSTRING ? lua_rawlen(L, -1) : 0;
    if (depth && lua_istable(L, -1))
        for (lua_pushnil(L); lua_next(L, -2);)
            size += take_size(L, depth - 1);
    lua_pop(L, 1);
    return size;
}

/* size(list) */
static int batch_size(lua_State *L) {
    struct items items = items_open(L, 1);
    size_t size = 0;
    for (size_t i = 0; i < items.count; i++) {
        const struct event *event = items_event(L, &items, i);
        if (!event)
            size += take_size(L, 3);
        else if (items.side)
            size += event_row(event, items.side).size;
        else
            size += event->before.size + event->after.size;
    }
    lua_pushinteger(L, (lua_Integer)size);
    return 1;
}

static int open_batch(lua_State *L) {
    static const luaL_Reg functions[] = {{"rows", batch_rows},         {"select", batch_select},
                                         {"get", batch_get},           {"pluck", batch_pluck},
                                         {"head", batch_head},         {"size", batch_size},
                                         {"table_id", batch_table_id}, {NULL, NULL}};
    luaL_newlib(L, functions);
    batch_open_json(L);
    return 1;
}

const struct module batch_module = {.name = "cdc.batch", .open = open_batch};
