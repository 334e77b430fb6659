#include "pipeline/event/change_lua.h"

#include <lauxlib.h>
#include <openssl/evp.h>

#include "data/value/json_lua.h"
#include "data/value/value_lua.h"
#include "pipeline/event/actor.h"
#include "pipeline/event/message.h"
#include "pipeline/event/table_change.h"
#include "runtime/base/clock.h"
#include "runtime/script/binding.h"
#include "runtime/script/data.h"

/* The fields of a change. A factory's user values are each field's name, then the value that the
 * last change had there, then the names of the ops, then the context that its actor came from, then
 * the last relation's layout. */
enum field {
    /* the same for a whole table */
    FIELD_SCHEMA,
    FIELD_TABLE,
    FIELD_RELATION,
    FIELD_PRIMARY_KEY,
    FIELD_COLUMNS,
    /* for a whole source */
    FIELD_SOURCE,
    FIELD_SOURCE_ID,
    FIELD_GENERATION,
    /* for a whole transaction */
    FIELD_TRANSACTION,
    FIELD_COMMIT_TIME,
    FIELD_COMMIT_LSN,
    FIELD_XID,
    FIELD_ACTOR,
    /* for one change */
    FIELD_OP,
    FIELD_CURSOR,
    FIELD_LSN,
    FIELD_BEFORE,
    FIELD_AFTER,
    FIELD_UNCHANGED,
    FIELD_ENDS_TRANSACTION,
    FIELD_COUNT,
};

static const char *const field_names[FIELD_COUNT] = {
    "schema",     "table",     "relation",   "primary_key", "columns",
    "source",     "source_id", "generation", "transaction", "commit_time",
    "commit_lsn", "xid",       "actor",      "op",          "cursor",
    "lsn",        "before",    "after",      "unchanged",   "ends_transaction",
};

enum {
    SLOT_NAMES = 1,
    SLOT_VALUES = SLOT_NAMES + FIELD_COUNT,
    SLOT_OPS = SLOT_VALUES + FIELD_OP,
    SLOT_CONTEXT = SLOT_OPS + OP_MESSAGE + 1,
    SLOT_LAYOUT,
    /* Relations that a script keeps ready. Past this it starts over, so that memory stays flat. */
    CACHED_RELATIONS = 4096,
};

struct factory {
    uint32_t journal;
    bool has_lsn;
    uint64_t relation; /* the serial of the last change's */
    bool has_transaction;
    struct transaction transaction;
    uint64_t first_sequence;
    struct slice context; /* the bytes of SLOT_CONTEXT */
    bool has_actor;
};

static void keep(lua_State *L, int factory, enum field field) {
    lua_setiuservalue(L, factory, SLOT_VALUES + (int)field);
}

void change_push_factory(lua_State *L, const struct origin *origin) {
    struct factory *state = lua_newuserdatauv(L, sizeof *state, SLOT_LAYOUT);
    *state = (struct factory){.journal = origin->journal, .has_lsn = origin->has_lsn};
    int factory = lua_gettop(L);
    for (int field = 0; field < FIELD_COUNT; field++) {
        lua_pushstring(L, field_names[field]);
        lua_setiuservalue(L, factory, SLOT_NAMES + field);
    }
    for (int op = 0; op <= OP_MESSAGE; op++) {
        lua_pushstring(L, op_name(op));
        lua_setiuservalue(L, factory, SLOT_OPS + op);
    }
    lua_pushstring(L, origin->source_id);
    keep(L, factory, FIELD_SOURCE);
    lua_pushstring(L, origin->source_id);
    keep(L, factory, FIELD_SOURCE_ID);
    lua_pushfstring(L, "%I", (lua_Integer)origin->generation);
    keep(L, factory, FIELD_GENERATION);
}

static void set_flag(lua_State *L, const char *name, bool flag) {
    if (!flag)
        return;
    lua_pushboolean(L, true);
    lua_setfield(L, -2, name);
}

static void push_column(lua_State *L, const struct column *column, bool by_key) {
    struct column_type type = column->neutral;
    lua_createtable(L, 0, 6);
    binding_set_text(L, "name", column->name);
    binding_set_integer(L, "id", column->id);
    binding_set_text(L, "type", column->type);
    binding_set_text(L, "kind", column_kind_name(type.kind));
    if (type.kind == KIND_ARRAY)
        binding_set_text(L, "element", column_kind_name(type.element));
    if (type.precision)
        binding_set_integer(L, "precision", type.precision);
    if (column_type_has_scale(type))
        binding_set_integer(L, "scale", type.scale);
    set_flag(L, "not_null", column->not_null);
    set_flag(L, "deferrable", column->deferrable);
    set_flag(L, "masked", column->masked);
    set_flag(L, "identity", column->identity && !by_key);
}

void change_push_table(lua_State *L, const struct relation *relation) {
    luaL_checkstack(L, 6, NULL);
    lua_createtable(L, 0, FIELD_COLUMNS + 1);
    binding_set_text(L, field_names[FIELD_SCHEMA], relation->schema);
    binding_set_text(L, field_names[FIELD_TABLE], relation->table);
    binding_set_text(L, field_names[FIELD_RELATION], relation->name);
    binding_set_integer(L, "table_id", (lua_Integer)relation->table_id);

    lua_newtable(L);
    data_mark_array(L);
    const struct column *key;
    for (unsigned key_ordinal = 1; (key = relation_key(relation, key_ordinal)); key_ordinal++) {
        lua_pushstring(L, key->name);
        lua_rawseti(L, -2, key_ordinal);
    }
    lua_setfield(L, -2, field_names[FIELD_PRIMARY_KEY]);

    bool by_key = relation_identified_by_key(relation);
    lua_createtable(L, (int)relation->column_count, 0);
    data_mark_array(L);
    for (size_t i = 0; i < relation->column_count; i++) {
        push_column(L, &relation->columns[i], by_key);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    lua_setfield(L, -2, field_names[FIELD_COLUMNS]);
}

/* Pushes the script's cache. It counts its tables at index 0, and starts over when it is full. */
static void push_cache(lua_State *L) {
    static const char cache_key = 0;
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &cache_key) == LUA_TTABLE) {
        lua_rawgeti(L, -1, 0);
        bool has_room = lua_tointeger(L, -1) < CACHED_RELATIONS;
        lua_pop(L, 1);
        if (has_room)
            return;
    }
    lua_pop(L, 1);
    lua_newtable(L);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &cache_key);
}

/* Pushes what change_push_table gives, with the layout at index 1 and the serial at index 2. The
 * cache has one version of each table, so that migrations do not make it grow. */
static void push_cached_table(lua_State *L, const struct relation *relation, uint32_t journal) {
    push_cache(L);
    int cache = lua_gettop(L);
    uint64_t table = relation->table_id ? relation->table_id : slice_hash(slice_of(relation->name));
    lua_Integer key = (lua_Integer)(table ^ (uint64_t)journal << 32);
    if (lua_rawgeti(L, cache, key) == LUA_TTABLE) {
        lua_rawgeti(L, -1, 2);
    } else {
        lua_rawgeti(L, cache, 0);
        lua_pushinteger(L, lua_tointeger(L, -1) + 1);
        lua_rawseti(L, cache, 0);
        lua_pop(L, 1);
        lua_pushnil(L);
    }
    if (lua_tointeger(L, -1) != (lua_Integer)relation->serial) {
        lua_settop(L, cache);
        change_push_table(L, relation);
        row_push_layout(L, relation);
        lua_rawseti(L, -2, 1);
        lua_pushinteger(L, (lua_Integer)relation->serial);
        lua_rawseti(L, -2, 2);
        lua_pushvalue(L, -1);
        lua_rawseti(L, cache, key);
    }
    lua_settop(L, cache + 1);
    lua_remove(L, cache);
}

static void keep_relation(lua_State *L, int factory, const struct relation *relation,
                          uint32_t journal) {
    push_cached_table(L, relation, journal);
    for (int field = FIELD_SCHEMA; field <= FIELD_COLUMNS; field++) {
        lua_getiuservalue(L, factory, SLOT_NAMES + field);
        lua_rawget(L, -2);
        keep(L, factory, field);
    }
    lua_rawgeti(L, -1, 1);
    lua_setiuservalue(L, factory, SLOT_LAYOUT);
    lua_pop(L, 1);
}

static void keep_transaction(lua_State *L, int factory, struct factory *state,
                             const struct event *event) {
    const struct transaction *transaction = &event->transaction;
    uint64_t first_sequence = event->in_snapshot ? 0 : event->sequence - event->ordinal;
    if (state->has_transaction && state->first_sequence == first_sequence &&
        state->transaction.position == transaction->position &&
        state->transaction.time_us == transaction->time_us)
        return;
    state->has_transaction = false;
    char text[CLOCK_TEXT_SIZE];
    binding_push_bytes(L, transaction_format(text, state->journal, event));
    keep(L, factory, FIELD_TRANSACTION);
    binding_push_bytes(L, clock_format(text, transaction->time_us, CLOCK_TRIMMED));
    keep(L, factory, FIELD_COMMIT_TIME);
    binding_push_bytes(L, lsn_format(text, transaction->position));
    keep(L, factory, FIELD_COMMIT_LSN);
    lua_pushinteger(L, (lua_Integer)transaction->xid);
    keep(L, factory, FIELD_XID);
    state->transaction = *transaction;
    state->first_sequence = first_sequence;
    state->has_transaction = true;
}

/* Whether the context names an actor. A transaction's context can change between its changes. */
static bool keep_actor(lua_State *L, int factory, struct factory *state, struct slice context) {
    if (slice_equal(context, state->context))
        return state->has_actor;
    struct actor actor;
    state->context = (struct slice){0};
    state->has_actor = actor_read(context, &actor) && actor.type.data;
    if (state->has_actor) {
        lua_createtable(L, 0, 2);
        binding_push_bytes(L, actor.type);
        lua_setfield(L, -2, "type");
        if (actor.has_id) {
            binding_push_bytes(L, (struct slice){actor.id, actor.id_size});
            lua_setfield(L, -2, "id");
        }
        keep(L, factory, FIELD_ACTOR);
    }
    state->context = (struct slice){lua_pushlstring(L, context.data, context.size), context.size};
    lua_setiuservalue(L, factory, SLOT_CONTEXT);
    return state->has_actor;
}

static inline void push_name(lua_State *L, int factory, enum field field) {
    lua_getiuservalue(L, factory, SLOT_NAMES + (int)field);
}

/* Sets a field of the change on top of the stack to one of the factory's user values. */
static inline void set_from(lua_State *L, int factory, enum field field, int slot) {
    push_name(L, factory, field);
    lua_getiuservalue(L, factory, slot);
    lua_rawset(L, -3);
}

static inline void set_slice(lua_State *L, int factory, enum field field, struct slice text) {
    push_name(L, factory, field);
    binding_push_bytes(L, text);
    lua_rawset(L, -3);
}

static void push_unchanged(lua_State *L, const struct event *event) {
    lua_newtable(L);
    lua_Integer count = 0;
    for (struct unchanged walk = unchanged_in(event->after); unchanged_next(&walk);) {
        lua_pushstring(L, event->relation->columns[walk.column].name);
        lua_rawseti(L, -2, ++count);
    }
}

static void set_rows(lua_State *L, int factory, const struct event *event) {
    lua_getiuservalue(L, factory, SLOT_LAYOUT);
    int layout = lua_gettop(L);
    bool unchanged = false;
    if (event->before.data) {
        push_name(L, factory, FIELD_BEFORE);
        row_push(L, layout, event->relation, event->before);
        lua_rawset(L, layout - 1);
    }
    if (event->after.data) {
        push_name(L, factory, FIELD_AFTER);
        unchanged = row_push(L, layout, event->relation, event->after);
        lua_rawset(L, layout - 1);
    }
    lua_pop(L, 1);
    if (unchanged) {
        push_unchanged(L, event);
        lua_setfield(L, -2, field_names[FIELD_UNCHANGED]);
    }
}

static void set_table_change(lua_State *L, const struct event *event) {
    struct table_change change = table_change_of(event);
    binding_set_integer(L, "table_id", (lua_Integer)event->relation->table_id);
    if (event->previous) {
        change_push_table(L, event->previous);
        lua_setfield(L, -2, "previous");
    }
    set_flag(L, "dropped", event->dropped);
    set_flag(L, "uncaptured", change.uncaptured);
    binding_set_text(L, "rows", rows_effect_name(change.rows));
    if (change.reason.size) {
        binding_push_bytes(L, change.reason);
        lua_setfield(L, -2, "reason");
    }
    if (!change.bounds.size)
        return;
    /* Without bounds the event concerns the whole table, which is always safe. */
    struct error *error = json_push(L, change.bounds);
    if (error)
        error_free(error);
    else
        lua_setfield(L, -2, "bounds");
}

/* JSON cannot hold every byte in a string, so the content is there as base64 too. */
static void set_message(lua_State *L, const struct event *event) {
    struct message message = message_of(event);
    binding_push_bytes(L, message.prefix);
    lua_setfield(L, -2, "prefix");
    binding_push_bytes(L, message.content);
    lua_setfield(L, -2, "content");
    luaL_Buffer text;
    char *digits = luaL_buffinitsize(L, &text, (message.content.size + 2) / 3 * 4 + 1);
    int size = EVP_EncodeBlock((unsigned char *)digits, (const unsigned char *)message.content.data,
                               (int)message.content.size);
    luaL_pushresultsize(&text, (size_t)size);
    lua_setfield(L, -2, "content_base64");
    lua_pushboolean(L, message.transactional);
    lua_setfield(L, -2, "transactional");
}

/* Brings the factory's values up to this event. */
static inline struct factory *advance(lua_State *L, int factory, const struct event *event) {
    struct factory *state = lua_touserdata(L, factory);
    luaL_checkstack(L, 8, NULL);
    if (state->relation != event->relation->serial) {
        keep_relation(L, factory, event->relation, state->journal);
        state->relation = event->relation->serial;
    }
    keep_transaction(L, factory, state, event);
    return state;
}

int change_field_of(const char *name) {
    for (int field = 0; field < FIELD_COUNT; field++) {
        bool stands_alone = field <= FIELD_COMMIT_TIME || field == FIELD_OP ||
                            field == FIELD_CURSOR || field == FIELD_UNCHANGED;
        if (stands_alone && strcmp(name, field_names[field]) == 0)
            return field;
    }
    return -1;
}

void change_push_field(lua_State *L, int factory, const struct event *event, int field) {
    char text[CURSOR_TEXT_SIZE];
    if (field == FIELD_OP) {
        lua_getiuservalue(L, factory, SLOT_OPS + (int)event->op);
    } else if (field == FIELD_CURSOR) {
        const struct factory *state = lua_touserdata(L, factory);
        binding_push_bytes(L, cursor_format(text, cursor_of_event(state->journal, event)));
    } else if (field != FIELD_UNCHANGED) {
        advance(L, factory, event);
        lua_getiuservalue(L, factory, SLOT_VALUES + field);
    } else if (event->op == OP_UPDATE && row_has_unchanged(event->after)) {
        push_unchanged(L, event);
    } else {
        lua_pushnil(L);
    }
}

void change_push(lua_State *L, int factory, const struct event *event) {
    struct factory *state = advance(L, factory, event);
    bool has_xid = event->transaction.xid != 0, ends = change_ends_transaction(event);
    struct slice context = event->transaction.context;
    bool has_actor = context.size && keep_actor(L, factory, state, context);
    lua_createtable(L, 0,
                    FIELD_COMMIT_TIME + 3 + 2 * state->has_lsn + has_xid + has_actor + ends +
                        (event->before.data != NULL) + (event->after.data != NULL));
    for (int field = 0; field <= FIELD_COMMIT_TIME; field++)
        set_from(L, factory, field, SLOT_VALUES + field);
    set_from(L, factory, FIELD_OP, SLOT_OPS + (int)event->op);
    char text[CURSOR_TEXT_SIZE];
    set_slice(L, factory, FIELD_CURSOR,
              cursor_format(text, cursor_of_event(state->journal, event)));
    if (state->has_lsn && event->transaction.position) {
        set_from(L, factory, FIELD_COMMIT_LSN, SLOT_VALUES + FIELD_COMMIT_LSN);
        if (event->lsn)
            set_slice(L, factory, FIELD_LSN, lsn_format(text, event->lsn));
        else
            set_from(L, factory, FIELD_LSN, SLOT_VALUES + FIELD_COMMIT_LSN);
    }
    if (has_xid)
        set_from(L, factory, FIELD_XID, SLOT_VALUES + FIELD_XID);
    if (has_actor)
        set_from(L, factory, FIELD_ACTOR, SLOT_VALUES + FIELD_ACTOR);
    if (ends) {
        push_name(L, factory, FIELD_ENDS_TRANSACTION);
        lua_pushboolean(L, true);
        lua_rawset(L, -3);
    }
    if (event->op == OP_SCHEMA)
        set_table_change(L, event);
    else if (event->op == OP_MESSAGE)
        set_message(L, event);
    else
        set_rows(L, factory, event);
}
