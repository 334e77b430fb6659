/* All that a projection needs of a run of changes: the distinct values of their routing columns,
 * and the transactions that they came from. Its size follows the targets, not the changes. */
#pragma once

#include <lua.h>

#include "pipeline/event/event.h"
#include "runtime/entry/config.h"

struct routes;

/* `tables` is the entry's setting. `trusts_identity` assumes that an old row comes whenever a
 * routing column changes, whatever the relations say, as from an input. `tells_deletes` keeps
 * deletes apart. */
struct routes *routes_create(const cJSON *tables, bool trusts_identity, bool tells_deletes);
void routes_destroy(struct routes *routes);

/* Any thread. */
bool routes_want(const struct routes *routes, const struct relation *relation);
/* Returns whether there is room for more. */
bool routes_add(struct routes *routes, const struct event *event);
void routes_clear(struct routes *routes);

/* Pushes `{routes = {{table, relation, row, deleted}...}, xids, rebuild, migrations}`. `table` is
 * the name in the setting, `xids` a string of 32-bit numbers, and `rebuild` the reason why any
 * target may have changed, or nil. Each of `migrations`, which is JSON or nil, is a
 * projection.Migration. */
void routes_push(lua_State *L, const struct routes *routes);

/* Pushes `value` as JSON text, or nil for NULL. */
void projection_push_json(lua_State *L, const cJSON *value);
