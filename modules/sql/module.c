#include "runtime/entry/module.h"
#include "modules/sql/database.h"
#include "modules/sql/sql_lua.h"

static const struct kind *const kinds[] = {&sql_postgres_kind, &sql_sqlite_kind, NULL};

const struct module sql_module = {.name = "sql", .open = sql_open, .kinds = kinds};
