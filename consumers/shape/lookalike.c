#include "consumers/shape/lookalike.h"

/* Two narrow tables can have the same columns by chance, such as `(id, name)`. So equal columns
 * alone mark a copy only if there are at least this many. */
enum { DISTINCTIVE_COLUMNS = 4 };

static size_t count_present(const cJSON *names, const struct relation *relation) {
    size_t count = 0;
    CONFIG_EACH (name, names) {
        count += relation_column(relation, name->valuestring) != NULL;
    }
    return count;
}

static bool would_hold_back(const cJSON *rule, const struct relation *relation) {
    return json_get(rule, "columns") || count_present(json_get(rule, "reads"), relation) ||
           count_present(json_get(rule, "exclude"), relation);
}

/* A migration's copy has a few other columns than the original, and is named after it. So is an
 * extract, which has only some of its columns. */
bool is_lookalike(const cJSON *rule, const cJSON *names, const struct relation *relation) {
    size_t total = (size_t)cJSON_GetArraySize(names), shared = count_present(names, relation);
    size_t differing = total + relation->column_count - 2 * shared;
    const char *dot = strchr(rule->string, '.');
    if (!shared || !would_hold_back(rule, relation))
        return false;
    if (!relation_is_named_after(relation, dot ? dot + 1 : rule->string))
        return !differing && total >= DISTINCTIVE_COLUMNS;
    bool is_extract = shared > 1 && shared == relation->column_count;
    return is_extract || shared == total || differing <= 1 + total / 5;
}
