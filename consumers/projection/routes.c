#include "consumers/projection/routes.h"

#include <lauxlib.h>

#include "data/value/value_lua.h"
#include "pipeline/event/table_change.h"
#include "runtime/base/map.h"
#include "runtime/script/binding.h"

enum {
    MOST_ROUTES = 20000,
    MOST_ROUTE_BYTES = 4 << 20,
    MOST_XIDS = 500000,
    MOST_EVENTS = 4000000, /* so that the checkpoint keeps moving */
};

struct table {
    const char *name;
    struct relation *columns;  /* those that routing reads */
    struct map_cache bindings; /* by the relation's serial */
};

/* How to route the rows of one relation for one table. */
struct binding {
    bool is_wanted;
    bool is_in_identity;
    const char *missing; /* a routing column that it lacks */
    size_t *indexes;     /* of the routing columns */
    size_t width;        /* how many columns have to be read to reach them all */
};

/* A route is its table's number, whether it was deleted, its relation's name, and its row. */
struct routes {
    struct table *tables;
    size_t table_count;
    bool trusts_identity;
    bool tells_deletes;
    struct slice *values; /* of the new row, then of the old */
    size_t value_capacity;

    struct map all; /* its keys are the routes */
    size_t size;    /* of those together */
    struct buffer route;

    struct buffer xids;
    uint64_t last_xid;
    uint64_t events;
    char *rebuild;
    cJSON *migrations;
    /* The sequence numbers of those schema events. A batch's first event is added after the ones
     * that were gathered behind it, and again for each attempt. */
    struct map noted;
};

struct routes *routes_create(const cJSON *tables, bool trusts_identity, bool tells_deletes) {
    struct routes *routes = memory_alloc(sizeof *routes);
    routes->trusts_identity = trusts_identity;
    routes->tells_deletes = tells_deletes;
    size_t count = (size_t)cJSON_GetArraySize(tables);
    routes->tables = memory_alloc(count * sizeof *routes->tables);
    CONFIG_EACH (setting, tables) {
        struct table *table = &routes->tables[routes->table_count++];
        *table = (struct table){.name = setting->string, .columns = relation_create("", "")};
        CONFIG_EACH (column, config_get(setting, "column")) {
            relation_add_column(table->columns, column->valuestring, "");
        }
    }
    return routes;
}

void routes_clear(struct routes *routes) {
    map_clear(&routes->all);
    buffer_clear(&routes->xids);
    free(routes->rebuild);
    cJSON_Delete(routes->migrations);
    routes->migrations = NULL;
    map_clear(&routes->noted);
    routes->rebuild = NULL;
    routes->size = routes->last_xid = routes->events = 0;
}

void routes_destroy(struct routes *routes) {
    routes_clear(routes);
    for (size_t i = 0; i < routes->table_count; i++) {
        struct table *table = &routes->tables[i];
        relation_release(table->columns);
        MAP_EACH (struct binding, binding, &table->bindings.map)
            free(binding->indexes);
        map_cache_clear(&table->bindings);
    }
    buffer_free(&routes->route);
    buffer_free(&routes->xids);
    free(routes->tables);
    free(routes->values);
    free(routes);
}

bool routes_want(const struct routes *routes, const struct relation *relation) {
    for (size_t i = 0; i < routes->table_count; i++) {
        if (relation_matches(relation, routes->tables[i].name))
            return true;
    }
    return false;
}

static const struct binding *bind(struct routes *routes, size_t number,
                                  const struct relation *relation) {
    struct table *table = &routes->tables[number];
    struct binding *binding = map_cache_find(&table->bindings, relation->serial);
    if (binding)
        return binding;
    binding = map_cache_add(&table->bindings, relation->serial, sizeof *binding);
    size_t count = table->columns->column_count;
    *binding = (struct binding){
        .is_wanted = relation_matches(relation, table->name),
        .is_in_identity = true,
        .indexes = memory_resize(binding->indexes, count, sizeof *binding->indexes),
    };
    for (size_t i = 0; i < count && binding->is_wanted; i++) {
        const char *name = table->columns->columns[i].name;
        const struct column *column = relation_column(relation, name);
        if (!column || column->masked) {
            binding->missing = name;
            break;
        }
        binding->is_in_identity &= column->identity || routes->trusts_identity;
        binding->indexes[i] = (size_t)(column - relation->columns);
        if (binding->indexes[i] >= binding->width)
            binding->width = binding->indexes[i] + 1;
    }
    if (routes->value_capacity < binding->width) {
        routes->value_capacity = binding->width;
        routes->values = memory_resize(routes->values, 2 * binding->width, sizeof *routes->values);
    }
    return binding;
}

static void keep_route(struct routes *routes, struct slice route) {
    bool *is_counted = map_put(&routes->all, route, sizeof *is_counted);
    routes->size += *is_counted ? 0 : route.size;
    *is_counted = true;
}

static void split_row(struct slice row, struct slice *values, size_t width) {
    struct bytes in = bytes_of(row);
    for (size_t i = 0; i < width; i++)
        values[i] = value_take(&in);
}

/* A column that `values` lacks is taken from `fallback`; false if that lacks it too. A row with
 * nothing but NULLs names no target. */
static bool add_row(struct routes *routes, size_t number, const struct event *event,
                    const struct slice *values, const struct slice *fallback) {
    const struct binding *binding = bind(routes, number, event->relation);
    struct buffer *route = &routes->route;
    route->size = 0;
    bytes_put_varint(route, number);
    buffer_put_byte(route, routes->tells_deletes && event->op == OP_DELETE);
    bytes_put_sized(route, slice_of(event->relation->name));
    bool is_empty = true;
    for (size_t i = 0; i < routes->tables[number].columns->column_count; i++) {
        size_t index = binding->indexes[i];
        struct slice value =
            value_is_sent(value_tag_of(values[index])) ? values[index] : fallback[index];
        if (!value_is_sent(value_tag_of(value)))
            return false;
        is_empty &= value_tag_of(value) == VALUE_NULL;
        buffer_put(route, value.data, value.size);
    }
    if (!is_empty)
        keep_route(routes, buffer_slice(route));
    return true;
}

/* False if the change does not tell which targets it touched. */
static bool add_change(struct routes *routes, size_t number, const struct binding *binding,
                       const struct event *event) {
    struct slice *after = routes->values;
    struct slice *before = after + binding->width;
    split_row(event->after, after, binding->width);
    split_row(event->before, before, binding->width);
    bool needs_before =
        event->op == OP_DELETE || (event->op == OP_UPDATE && !binding->is_in_identity);
    if (event->before.data ? !add_row(routes, number, event, before, before) : needs_before)
        return false;
    return !event->after.data || add_row(routes, number, event, after, before);
}

static void add_slice(cJSON *object, const char *name, struct slice text) {
    if (!text.size)
        return;
    char *copy = text_copy_n(text.data, text.size);
    cJSON_AddStringToObject(object, name, copy);
    free(copy);
}

/* Lists the names in `from` that `to` lacks, or has for another column. */
static void add_missing_names(cJSON *names, const struct relation *from,
                              const struct relation *to) {
    for (size_t i = 0; i < from->column_count; i++) {
        const struct column *column = &from->columns[i], *twin = relation_twin(to, column);
        if (!twin || strcmp(twin->name, column->name) != 0)
            cJSON_AddItemToArray(names, cJSON_CreateString(column->name));
    }
}

static void add_migration(struct routes *routes, const char *table, const struct event *event) {
    const struct relation *was = event->previous, *is = event->relation;
    bool was_listed = was && relation_matches(was, table), is_listed = relation_matches(is, table);
    if (map_find_number(&routes->noted, event->sequence) || (!was_listed && !is_listed))
        return;
    struct table_change change = table_change_of(event);
    cJSON *migration = cJSON_CreateObject();
    cJSON_AddStringToObject(migration, "table", table);
    cJSON_AddStringToObject(migration, "rows", rows_effect_name(change.rows));
    add_slice(migration, "reason", change.reason);
    add_slice(migration, "where", change.where);
    if (was_listed && !event->dropped && strcmp(was->name, is->name) == 0) {
        add_missing_names(cJSON_AddArrayToObject(migration, "lost"), was, is);
        add_missing_names(cJSON_AddArrayToObject(migration, "gained"), is, was);
    }
    if (!routes->migrations)
        routes->migrations = cJSON_CreateArray();
    cJSON_AddItemToArray(routes->migrations, migration);
}

static void add_to_table(struct routes *routes, size_t number, const struct event *event) {
    if (event->op == OP_SCHEMA) {
        add_migration(routes, routes->tables[number].name, event);
        return;
    }
    const struct binding *binding = bind(routes, number, event->relation);
    const char *name = event->relation->name;
    if (!binding->is_wanted ||
        (event->op != OP_TRUNCATE && !binding->missing &&
         add_change(routes, number, binding, event)) ||
        routes->rebuild)
        return;
    if (event->op == OP_TRUNCATE)
        routes->rebuild = text_format("%s was truncated", name);
    else if (binding->missing)
        routes->rebuild = text_format("a change to %s has no column %s", name, binding->missing);
    else
        routes->rebuild = text_format("a change to %s came without the old or new value of a "
                                      "routing column; check the table's replica identity",
                                      name);
}

bool routes_add(struct routes *routes, const struct event *event) {
    if (event->transaction.xid && event->transaction.xid != routes->last_xid) {
        uint32_t xid = (uint32_t)event->transaction.xid;
        routes->last_xid = event->transaction.xid;
        buffer_put(&routes->xids, &xid, sizeof xid);
    }
    for (size_t i = 0; i < routes->table_count; i++)
        add_to_table(routes, i, event);
    if (event->op == OP_SCHEMA)
        map_put_number(&routes->noted, event->sequence, 0);
    return ++routes->events < MOST_EVENTS && map_count(&routes->all) < MOST_ROUTES &&
           routes->size < MOST_ROUTE_BYTES && routes->xids.size < MOST_XIDS * sizeof(uint32_t);
}

/* Each table's layout is on the stack, from `layouts` up. */
static void push_route(lua_State *L, const struct routes *routes, int layouts, struct slice route) {
    struct bytes in = bytes_of(route);
    size_t number = bytes_varint(&in);
    lua_createtable(L, 0, 4);
    lua_pushstring(L, routes->tables[number].name);
    lua_setfield(L, -2, "table");
    lua_pushboolean(L, bytes_u8(&in));
    lua_setfield(L, -2, "deleted");
    binding_push_bytes(L, bytes_sized(&in));
    lua_setfield(L, -2, "relation");
    row_push(L, layouts + (int)number, routes->tables[number].columns,
             bytes_take(&in, bytes_left(&in)));
    lua_setfield(L, -2, "row");
}

void projection_push_json(lua_State *L, const cJSON *value) {
    char *text = cJSON_PrintUnformatted(value);
    lua_pushstring(L, text);
    free(text);
}

void routes_push(lua_State *L, const struct routes *routes) {
    lua_createtable(L, 0, 3);
    int work = lua_gettop(L);
    binding_push_bytes(L, buffer_slice(&routes->xids));
    lua_setfield(L, work, "xids");
    lua_pushstring(L, routes->rebuild);
    lua_setfield(L, work, "rebuild");
    projection_push_json(L, routes->migrations);
    lua_setfield(L, work, "migrations");

    luaL_checkstack(L, (int)routes->table_count + LUA_MINSTACK, NULL);
    for (size_t i = 0; i < routes->table_count; i++)
        row_push_layout(L, routes->tables[i].columns);
    lua_createtable(L, (int)map_count(&routes->all), 0);
    lua_Integer count = 0;
    MAP_EACH (const bool, route, &routes->all) {
        push_route(L, routes, work + 1, map_key(route));
        lua_rawseti(L, -2, ++count);
    }
    lua_setfield(L, work, "routes");
    lua_settop(L, work);
}
