#include "consumers/feed/envelope/collections.h"

#include "data/postgres/connection.h"
#include "runtime/log/log.h"

static bool is_reserved(const char *name) {
    return text_has_prefix(name, "moontail_") || text_has_prefix(name, "lumibase_") ||
           text_has_prefix(name, "mat_");
}

struct error *collection_check_name(const char *name) {
    if (!is_reserved(name))
        return NULL;
    return error_with_code(error_new(ERROR_INVALID,
                                     "the collection name \"%s\" is reserved (RESERVED_NAME): none "
                                     "may begin with moontail_, lumibase_ or mat_",
                                     name),
                           "RESERVED_NAME");
}

static const char *table_of(const cJSON *mapped) {
    return cJSON_IsString(mapped) ? mapped->valuestring : config_text(mapped, "table");
}

/* Exact, because tables that differ only in case are different tables. */
static bool maps(const cJSON *mapped, const struct relation *relation) {
    const char *table = table_of(mapped);
    return strcmp(table, relation->name) == 0 || strcmp(table, relation->table) == 0;
}

static const cJSON *mapping_of(const struct collections *collections,
                               const struct relation *relation) {
    CONFIG_EACH (mapped, collections->mapping) {
        if (maps(mapped, relation))
            return mapped;
    }
    return NULL;
}

static bool lacks_tenant(const struct collections *collections, const struct relation *relation) {
    return collections->tenant_column && !relation_column(relation, collections->tenant_column);
}

const char *collections_name(const struct collections *collections,
                             const struct relation *relation) {
    if (!collections->mapping)
        return is_reserved(relation->table) || lacks_tenant(collections, relation)
                   ? NULL
                   : relation->table;
    const cJSON *mapped = mapping_of(collections, relation);
    return mapped ? mapped->string : NULL;
}

bool collection_exposes(const struct collection *collection, const char *column) {
    return !collection->columns || config_includes(collection->columns, column);
}

static void collection_init(struct collection *collection, const struct collections *collections,
                            const struct relation *relation) {
    *collection = (struct collection){0};
    const cJSON *mapped = mapping_of(collections, relation);
    json_text(&(struct json_writer){.out = &collection->json_name},
              mapped ? mapped->string : relation->table);
    collection->columns = config_get(mapped, "columns");
    collection->exposed = memory_alloc(relation->column_count + 1);
    collection->keys = memory_alloc((relation->column_count + 1) * sizeof *collection->keys);
    collection->tenant = -1;
    collection->lacks_tenant = lacks_tenant(collections, relation);
    for (size_t i = 0; i < relation->column_count; i++) {
        const char *name = relation->columns[i].name;
        collection->exposed[i] = collection_exposes(collection, name);
        if (collections->tenant_column && strcmp(name, collections->tenant_column) == 0)
            collection->tenant = (long)i;
    }
    for (const struct column *key; (key = relation_key(relation, collection->key_count + 1));)
        collection->keys[collection->key_count++] = (size_t)(key - relation->columns);
}

static void collection_free(struct collection *collection) {
    buffer_free(&collection->json_name);
    free(collection->exposed);
    free(collection->keys);
}

struct collection *collections_find(struct collections *collections,
                                    const struct relation *relation) {
    struct collection *collection = map_cache_find(&collections->cache, relation->serial);
    if (!collection) {
        collection = map_cache_add(&collections->cache, relation->serial, sizeof *collection);
        collection_free(collection);
        collection_init(collection, collections, relation);
    }
    return collection;
}

void collections_free(struct collections *collections) {
    MAP_EACH (struct collection, collection, &collections->cache.map)
        collection_free(collection);
    map_cache_clear(&collections->cache);
}

static struct error *narrow_identity(const struct relation *relation, const struct column *column,
                                     const char *role) {
    struct buffer table = {0};
    pg_put_table_name(&table, relation);
    struct error *error = error_new(ERROR_INVALID,
                                    "the replica identity of %s lacks its %s column \"%s\", so "
                                    "deletes would not carry it. Run: ALTER TABLE %s REPLICA "
                                    "IDENTITY FULL;",
                                    relation->name, role, column->name, buffer_text(&table));
    buffer_free(&table);
    return error;
}

static struct error *verify_columns(const struct collections *collections,
                                    const struct relation *relation, bool full_old_rows) {
    if (lacks_tenant(collections, relation))
        return error_new(ERROR_INVALID,
                         "%s has no tenant column \"%s\": add it, or take the collection "
                         "\"%s\" out of this feed",
                         relation->name, collections->tenant_column,
                         collections_name(collections, relation));
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        bool tenant =
            collections->tenant_column && strcmp(column->name, collections->tenant_column) == 0;
        if (tenant && column->masked)
            return error_new(ERROR_INVALID,
                             "the tenant column \"%s\" of %s is masked: take it out of `mask`",
                             column->name, relation->name);
        if ((tenant || column->key) && !column->identity && !full_old_rows)
            return narrow_identity(relation, column, tenant ? "tenant" : "key");
    }
    return NULL;
}

static void review_mapped(const struct collections *collections, const cJSON *mapped,
                          const struct relations *tables) {
    bool found = false;
    for (size_t i = 0; i < tables->count; i++) {
        const struct relation *relation = tables->items[i];
        if (!maps(mapped, relation))
            continue;
        found = true;
        CONFIG_EACH (column, config_get(mapped, "columns")) {
            if (!relation_column(relation, column->valuestring))
                log_warn(collections->feed_id, "collection \"%s\": %s has no column \"%s\"",
                         mapped->string, relation->name, column->valuestring);
        }
    }
    if (!found)
        log_warn(collections->feed_id,
                 "collection \"%s\" is empty: the source captures no table named exactly \"%s\"",
                 mapped->string, table_of(mapped));
}

static void review_unmapped(const struct collections *collections,
                            const struct relation *relation) {
    if (!is_reserved(relation->table) && lacks_tenant(collections, relation))
        log_warn(collections->feed_id, "%s is not served: it has no tenant column \"%s\"",
                 relation->name, collections->tenant_column);
}

static struct error *verify_distinct(const struct collections *collections,
                                     const struct relations *tables, size_t index) {
    const struct relation *relation = tables->items[index];
    const char *name = collections_name(collections, relation);
    for (size_t i = 0; i < index; i++) {
        const struct relation *other = tables->items[i];
        if (strcmp(other->table, relation->table) != 0)
            continue;
        const char *other_name = collections_name(collections, other);
        if (other_name && strcmp(other_name, name) == 0)
            return error_new(ERROR_INVALID,
                             "the collection \"%s\" would be both %s and %s: name each table with "
                             "its schema under `collections`",
                             name, other->name, relation->name);
    }
    return NULL;
}

struct error *collections_verify(const struct collections *collections,
                                 const struct relations *tables, bool full_old_rows,
                                 struct error **problem) {
    bool any_is_sound = false;
    CONFIG_EACH (mapped, collections->mapping) {
        review_mapped(collections, mapped, tables);
    }
    for (size_t i = 0; i < tables->count; i++) {
        if (!collections->mapping)
            review_unmapped(collections, tables->items[i]);
        if (!collections_name(collections, tables->items[i]))
            continue;
        TRY(verify_distinct(collections, tables, i));
        struct error *found = verify_columns(collections, tables->items[i], full_old_rows);
        any_is_sound |= !found;
        if (*problem)
            error_free(found);
        else
            *problem = found;
    }
    return any_is_sound ? NULL : error_copy(*problem);
}
