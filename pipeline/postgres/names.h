/* What the names in `tables` mean. Tables are listed as in catalog.h. */
#pragma once

#include "data/value/relation.h"

/* Whether it is `schema.*`, which stands for every table of a schema. */
bool pg_is_pattern(const char *name);
bool pg_pattern_covers(const char *pattern, const struct relation *table);

/* As relations_resolve, for a name that may also be quoted as in SQL. */
MUST_CHECK struct error *pg_resolve(const struct relations *tables, const char *name,
                                    struct relation **table);
/* The same in logarithmic time, for tables that pg_sort_by_name has ordered. */
MUST_CHECK struct error *pg_resolve_sorted(const struct relations *tables, const char *name,
                                           struct relation **table);
void pg_sort_by_name(struct relations *tables);
