#include "pipeline/postgres/names.h"

#include <ctype.h>
#include <strings.h>

#include "runtime/base/sorted.h"

static char *without_quotes(const char *name) {
    struct buffer bare = {0};
    for (bool quoted = false; *name; name++) {
        if (*name != '"' || (quoted && name[1] == '"' && name++))
            buffer_put_byte(&bare, *name);
        else
            quoted = !quoted;
    }
    return buffer_take(&bare);
}

bool pg_is_pattern(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && strcmp(dot, ".*") == 0;
}

/* A quoted schema is matched exactly, and any other without regard to case. */
bool pg_pattern_covers(const char *pattern, const struct relation *table) {
    if (!pg_is_pattern(pattern))
        return false;
    char *schema = without_quotes(pattern);
    *strrchr(schema, '.') = '\0';
    bool covers = (pattern[0] == '"' ? strcmp : strcasecmp)(schema, table->schema) == 0;
    free(schema);
    return covers;
}

struct error *pg_resolve(const struct relations *tables, const char *name,
                         struct relation **table) {
    struct error *error = relations_resolve(tables, name, table);
    if (!error || !strchr(name, '"'))
        return error;
    error_free(error);
    char *bare = without_quotes(name);
    error = relations_resolve(tables, bare, table);
    free(bare);
    return error;
}

/* Every way to write a table's name ends alike after its last dot, but for case and quotes. */
static int compare_endings(const char *a, const char *b) {
    a = strrchr(a, '.') ? strrchr(a, '.') + 1 : a;
    b = strrchr(b, '.') ? strrchr(b, '.') + 1 : b;
    for (;; a++, b++) {
        a += strspn(a, "\"");
        b += strspn(b, "\"");
        int order = tolower((unsigned char)*a) - tolower((unsigned char)*b);
        if (order || !*a)
            return order;
    }
}

static int compare_tables(const void *a, const void *b) {
    return compare_endings((*(struct relation *const *)a)->table,
                           (*(struct relation *const *)b)->table);
}

void pg_sort_by_name(struct relations *tables) {
    if (tables->count)
        qsort(tables->items, tables->count, sizeof(struct relation *), compare_tables);
}

static bool ends_before(const void *table, const void *name) {
    return compare_endings((*(struct relation *const *)table)->table, name) < 0;
}

struct error *pg_resolve_sorted(const struct relations *tables, const char *name,
                                struct relation **table) {
    size_t low =
        sorted_count_before(tables->items, tables->count, sizeof *tables->items, name, ends_before);
    struct relations alike = {low < tables->count ? tables->items + low : NULL, 0};
    while (low + alike.count < tables->count &&
           compare_endings(alike.items[alike.count]->table, name) == 0)
        alike.count++;
    return pg_resolve(&alike, name, table);
}
