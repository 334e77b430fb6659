#include "consumers/sink/arguments.h"

#include "consumers/subscription/upstream.h"
#include "data/value/json_lua.h"
#include "pipeline/event/change_lua.h"
#include "runtime/script/binding.h"
#include "runtime/script/data.h"
#include "runtime/script/errors.h"

/* Its address is a key in a state's registry. */
static const char factory_key;

void arguments_push_json(lua_State *L, struct slice text) {
    struct error *error = json_push(L, text);
    if (error)
        errors_raise(L, error);
}

static bool same_origin(const struct origin *a, const struct origin *b) {
    return a->source_id == b->source_id && a->generation == b->generation &&
           a->journal == b->journal && a->has_lsn == b->has_lsn;
}

static void push_factory(lua_State *L, struct arguments *arguments, const struct origin *origin) {
    if (!same_origin(origin, &arguments->origin)) {
        change_push_factory(L, origin);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &factory_key);
        arguments->origin = *origin;
    }
    lua_rawgetp(L, LUA_REGISTRYINDEX, &factory_key);
}

static void set_flag(lua_State *L, const char *name, bool value) {
    lua_pushboolean(L, value);
    lua_setfield(L, -2, name);
}

static void push_events(lua_State *L, struct arguments *arguments, const struct batch *batch,
                        bool marks_ends, struct buffer *scratch) {
    lua_createtable(L, (int)batch->count, 0);
    int events = lua_gettop(L);
    push_factory(L, arguments, batch->origin);
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->view) {
            buffer_clear(scratch);
            batch->view->write_json(batch->view, &(struct json_writer){.out = scratch},
                                    batch->origin, &batch->events[i], batch->parts[i]);
            arguments_push_json(L, buffer_slice(scratch));
        } else {
            change_push(L, events + 1, &batch->events[i]);
        }
        if (marks_ends)
            set_flag(L, "ends_transaction", batch->ends[i] != ENDS_NOTHING);
        lua_rawseti(L, events, (lua_Integer)i + 1);
    }
    lua_pop(L, 1);
}

static void set_coverage(lua_State *L, const struct coverage *coverage) {
    binding_set_text(L, "where", coverage->where);
    if (coverage->requested)
        set_flag(L, "requested", true);
    if (coverage->needed && !coverage->first)
        set_flag(L, "repairs", true);
    if (coverage->removes)
        set_flag(L, "removes", true);
    if (coverage->bounds) {
        arguments_push_json(L, slice_of(coverage->bounds));
        lua_setfield(L, -2, "bounds");
    }
}

/* A view may hide a table's own name and some of its columns. */
static void push_tables(lua_State *L, const struct batch *batch) {
    lua_newtable(L);
    data_mark_array(L);
    for (size_t i = 0; i < batch->tables->count; i++) {
        const struct relation *relation = batch->tables->items[i];
        if (batch->view) {
            lua_newtable(L);
            binding_set_text(L, "collection", batch->view->name_of(batch->view, relation));
        } else {
            change_push_table(L, relation);
            set_flag(L, "has_lsn", batch->origin->has_lsn);
        }
        if (batch->coverage && !batch->view)
            set_coverage(L, &batch->coverage[i]);
        lua_pushfstring(L, "%I", (lua_Integer)batch->backfill);
        lua_setfield(L, -2, "backfill");
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
}

void arguments_push(lua_State *L, struct arguments *arguments, const struct batch *batch,
                    bool marks_ends, struct buffer *scratch, struct loan **loan) {
    if (batch->tables) {
        push_tables(L, batch);
        return;
    }
    if (loan && batch->kind == BATCH_EVENTS && !batch->view) {
        push_factory(L, arguments, batch->origin);
        batch_push(L, batch, marks_ends, loan);
        return;
    }
    push_events(L, arguments, batch, marks_ends, scratch);
    if (batch->kind == BATCH_SCHEMA) {
        lua_rawgeti(L, -1, 1);
        lua_remove(L, -2);
    }
}
