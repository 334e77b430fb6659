/* Collections: the names under which a feed serves tables, and what it shows of each. */
#pragma once

#include "data/value/relation.h"
#include "runtime/base/map.h"
#include "runtime/entry/config.h"

/* What envelopes need to know of one version of a table. */
struct collection {
    struct buffer json_name;
    const cJSON *columns; /* the names that are exposed; NULL for all */
    bool *exposed;        /* for each column */
    size_t *keys;         /* the primary key's columns, in order */
    size_t key_count;
    long tenant;       /* the tenant column, or -1 */
    bool lacks_tenant; /* the feed has a tenant column, and this version of the table has not */
    bool has_logged_identity;
};

/* Set the first three, from the feed's settings. */
struct collections {
    const char *feed_id;
    const cJSON *mapping; /* NULL for every table, by its bare name */
    const char *tenant_column;
    struct map_cache cache; /* of struct collection, by the relation's serial */
};

void collections_free(struct collections *collections);

/* The collection that a table is served as, or NULL. Any thread. */
const char *collections_name(const struct collections *collections,
                             const struct relation *relation);
/* For a table that has a name, or had one in its previous version. Valid until the next call. */
struct collection *collections_find(struct collections *collections,
                                    const struct relation *relation);
bool collection_exposes(const struct collection *collection, const char *column);

/* Fails with the code RESERVED_NAME for a name that no collection may have. */
MUST_CHECK struct error *collection_check_name(const char *name);
/* Checks that these tables can be served, and logs the settings that match nothing. It fails if two
 * tables would share a name, or if every table has a problem. A problem in only some tables does
 * not stop the others: such a table is left out, or gives notices in place of changes. `*problem`
 * then says what to fix, and the caller frees it. */
MUST_CHECK struct error *collections_verify(const struct collections *collections,
                                            const struct relations *tables, bool full_old_rows,
                                            struct error **problem);
