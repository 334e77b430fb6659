#include "consumers/shape/rules.h"

#include <inttypes.h>
#include <stdio.h>

#include "consumers/shape/lookalike.h"
#include "runtime/log/log.h"
#include "runtime/manifest/nearest.h"

static const char *const COLUMN_LISTS[] = {"columns", "exclude", "reads"};

const char *rules_key(char text[TABLE_KEY_SIZE], const struct relation *relation) {
    snprintf(text, TABLE_KEY_SIZE, "%" PRIu64, relation->table_id);
    return relation->table_id ? text : relation->name;
}

static bool is_named(const char *name, const struct relation *relation) {
    return strcmp(name, relation->name) == 0 || strcmp(name, relation->table) == 0;
}

bool rules_want(const struct rules *rules, const struct relation *relation) {
    return !rules->wants || rules->wants(rules->data, relation);
}

static cJSON *binding_of(const struct rules *rules, const struct relation *relation) {
    char key[TABLE_KEY_SIZE];
    return cJSON_GetObjectItemCaseSensitive(rules->known, rules_key(key, relation));
}

static bool is_copy(const struct rules *rules, const struct relation *relation) {
    return json_get_flag(binding_of(rules, relation), "is_copy");
}

const cJSON *rules_find(const struct rules *rules, const struct relation *relation) {
    const cJSON *rule = json_get(rules->tables, relation->name);
    if (!rule)
        rule = json_get(rules->tables, relation->table);
    return rule ? rule
                : json_get(rules->tables, json_get_text(binding_of(rules, relation), "rule"));
}

/* `as` applies only while the table has the name that the rule was written for. A table that was
 * renamed keeps the rest of its rule but goes by its own new name, so that `as` is free for a table
 * that takes the old one. */
struct relation *rule_rename(const char *name, const cJSON *rule, const struct relation *relation) {
    const char *as = rule && is_named(name, relation) ? config_text(rule, "as") : NULL;
    const char *dot = as ? strchr(as, '.') : NULL;
    char *schema = dot ? text_copy_n(as, (size_t)(dot - as)) : text_copy(relation->schema);
    struct relation *renamed = relation_create(schema, dot ? dot + 1 : as ? as : relation->table);
    free(schema);
    return renamed;
}

static bool is_same_table(const struct relation *a, const struct relation *b) {
    return (a->table_id && a->table_id == b->table_id) || strcmp(a->name, b->name) == 0;
}

/* The table's newest version, or else the one given. */
static const struct relation *newest_of(const struct rules *rules,
                                        const struct relation *relation) {
    const struct relations *captured = rules->captured;
    for (size_t i = 0; relation->table_id && i < captured->count; i++)
        if (captured->items[i]->table_id == relation->table_id)
            return captured->items[i];
    return relation;
}

static void learn_column(struct rules *rules, cJSON *columns, const struct column *column) {
    if (!column || !column->id)
        return;
    char *pair = text_format("%" PRIu32 " %s", column->id, column->name);
    if (!config_includes(columns, pair)) {
        cJSON_AddItemToArray(columns, cJSON_CreateString(pair));
        rules->has_learned = true;
    }
    free(pair);
}

static bool has_binding(const struct rules *rules, const cJSON *rule) {
    CONFIG_EACH (binding, rules->known) {
        if (strcmp(json_get_text(binding, "rule"), rule->string) == 0)
            return true;
    }
    return false;
}

static cJSON *bind_table(struct rules *rules, const struct relation *relation, const char *rule) {
    char key[TABLE_KEY_SIZE];
    cJSON *binding = binding_of(rules, relation);
    if (!binding) {
        binding = cJSON_AddObjectToObject(rules->known, rules_key(key, relation));
        cJSON_AddArrayToObject(binding, "columns");
    } else if (strcmp(json_get_text(binding, "rule"), rule) == 0) {
        return binding;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(binding, "rule");
    cJSON_AddStringToObject(binding, "rule", rule);
    rules->has_learned = true;
    return binding;
}

/* Notes the columns of a table that has its rule's name. */
static void learn_original(struct rules *rules, cJSON *binding, const struct relation *relation) {
    cJSON *names = cJSON_CreateArray();
    for (size_t i = 0; i < relation->column_count; i++)
        cJSON_AddItemToArray(names, cJSON_CreateString(relation->columns[i].name));
    rules->has_learned |= !cJSON_Compare(names, json_get(binding, "names"), true);
    cJSON_DeleteItemFromObjectCaseSensitive(binding, "is_copy");
    cJSON_DeleteItemFromObjectCaseSensitive(binding, "names");
    cJSON_AddItemToObject(binding, "names", names);
}

static void exempt_lookalikes(struct rules *rules, const cJSON *rule, const cJSON *names) {
    for (size_t i = 0; i < rules->captured->count; i++) {
        const struct relation *table = rules->captured->items[i];
        if (is_lookalike(rule, names, table) && !binding_of(rules, table))
            bind_table(rules, table, "");
    }
}

/* The rule of the table of which this one seems to be a copy, or NULL. */
static const cJSON *adopt_copy(struct rules *rules, const struct relation *relation) {
    const cJSON *own = binding_of(rules, relation);
    if (own && !json_get_flag(own, "is_copy"))
        return NULL;
    CONFIG_EACH (original, rules->known) {
        const cJSON *rule = json_get(rules->tables, json_get_text(original, "rule"));
        if (!rule || !is_lookalike(rule, json_get(original, "names"), relation))
            continue;
        cJSON *binding = bind_table(rules, relation, rule->string);
        if (!own)
            cJSON_AddTrueToObject(binding, "is_copy");
        if (rules->owner && rules_want(rules, relation))
            log_warn(rules->owner,
                     "%s looks like a copy of %s, and gets the same columns and rows; if it is "
                     "not one, give it settings of its own under `tables`, which may be {}",
                     relation->name, rule->string);
        return rule;
    }
    return NULL;
}

/* Binds the table to its rule, and records the id of each column that the rule names. Returns the
 * binding's list of "ID NAME" pairs. */
static const cJSON *learn(struct rules *rules, const cJSON *rule, const struct relation *relation) {
    const struct relation *newest = newest_of(rules, relation);
    bool is_new_rule = !has_binding(rules, rule);
    cJSON *binding = bind_table(rules, relation, rule->string);
    if (is_named(rule->string, relation))
        learn_original(rules, binding, newest);
    if (is_new_rule)
        exempt_lookalikes(rules, rule, json_get(binding, "names"));
    cJSON *columns = cJSON_GetObjectItemCaseSensitive(binding, "columns");
    for (size_t i = 0; i < COUNT_OF(COLUMN_LISTS); i++) {
        CONFIG_EACH (name, config_get(rule, COLUMN_LISTS[i])) {
            learn_column(rules, columns, relation_column(relation, name->valuestring));
            learn_column(rules, columns, relation_column(newest, name->valuestring));
        }
    }
    return columns;
}

/* Whether the column with this id has had the name. An id of 0 stands for any column. */
static bool has_had(const cJSON *known, uint32_t id, const char *name) {
    CONFIG_EACH (pair, known) {
        char *rest;
        if ((strtoul(pair->valuestring, &rest, 10) == id || !id) && strcmp(rest + 1, name) == 0)
            return true;
    }
    return false;
}

static bool has_or_had_name(const cJSON *known, const struct column *column, const char *name) {
    return strcmp(column->name, name) == 0 || (column->id && has_had(known, column->id, name));
}

static bool is_in(const cJSON *known, const struct column *column, const cJSON *names) {
    CONFIG_EACH (name, names) {
        if (has_or_had_name(known, column, name->valuestring))
            return true;
    }
    return false;
}

/* The column that has the name now comes before one that has had it. */
static const struct column *find_column(const cJSON *known, const struct relation *relation,
                                        const char *name) {
    const struct column *found = relation_column(relation, name);
    for (size_t i = relation->column_count; !found && i-- > 0;)
        if (has_or_had_name(known, &relation->columns[i], name))
            found = &relation->columns[i];
    return found;
}

static struct error *with_advice(struct error *error, const struct nearest *nearest) {
    if (!nearest->best)
        return error;
    struct error *advised =
        error_new(error->kind, "%s; did you mean \"%s\"?", error->message, nearest->best);
    error_free(error);
    return advised;
}

static struct error *no_column(const struct relation *relation, const char *field,
                               const char *name) {
    struct nearest nearest = {.typed = name};
    for (size_t i = 0; i < relation->column_count; i++)
        nearest_offer(&nearest, relation->columns[i].name);
    return with_advice(error_new(ERROR_INVALID, "`%s` names the column %s, which %s does not have",
                                 field, name, relation->name),
                       &nearest);
}

/* Fails if the rule's list `field` names a column that the table lacks. That is allowed if the
 * column's id was recorded earlier, since the id shows whether it was dropped or renamed. Without
 * ids, a renamed column would escape its rule, so any missing name is an error. */
static struct error *check_names(const cJSON *known, const cJSON *rule, const char *field,
                                 const struct relation *relation) {
    bool has_ids = relation->column_count && relation->columns[0].id;
    CONFIG_EACH (name, config_get(rule, field)) {
        if (!relation_column(relation, name->valuestring) &&
            !(has_ids && has_had(known, 0, name->valuestring)))
            return no_column(relation, field, name->valuestring);
    }
    return NULL;
}

/* Fails if the rule leaves out a column that a consumer needs to tell rows apart: one of the
 * primary key, or of a replica identity that differs from it. Under REPLICA IDENTITY FULL every
 * column is in the identity, so only the primary key is required. */
static struct error *check_key(const struct table_shape *shape, const struct relation *relation) {
    bool has_whole_old_rows = true;
    for (size_t i = 0; i < relation->column_count; i++)
        has_whole_old_rows &= relation->columns[i].identity;
    bool needs_identity =
        !has_whole_old_rows && !(relation_key(relation, 1) && relation_identified_by_key(relation));
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        if (!shape->is_kept[i] && (column->key || (column->identity && needs_identity)))
            return error_new(ERROR_INVALID,
                             "it leaves out %s, a key column of %s, without which rows cannot be "
                             "told apart",
                             column->name, relation->name);
    }
    if (!shape->relation->column_count && relation->column_count)
        return error_new(ERROR_INVALID, "it leaves %s no column", relation->name);
    return NULL;
}

static void keep_columns(struct table_shape *shape, const cJSON *known,
                         const struct relation *relation) {
    const cJSON *rule = shape->rule, *only = config_get(rule, "columns");
    shape->relation = rule_rename(rule->string, rule, relation);
    shape->relation->id = relation->id;
    shape->relation->table_id = relation->table_id;
    shape->is_kept = memory_alloc(relation->column_count + 1);
    for (size_t i = 0; i < relation->column_count; i++) {
        const struct column *column = &relation->columns[i];
        shape->is_kept[i] =
            only ? is_in(known, column, only) : !is_in(known, column, config_get(rule, "exclude"));
        if (!shape->is_kept[i])
            continue;
        struct column *copy = relation_add_column(shape->relation, column->name, column->type);
        struct column texts = *copy;
        *copy = *column;
        copy->name = texts.name;
        copy->type = texts.type;
        copy->json_key = texts.json_key;
    }
}

/* Finds the columns that `where` reads. If this version lacks one that the table's newest version
 * has, the column was added later, and reads as NULL. If both lack it, the expression cannot be
 * evaluated, which is an error. */
static struct error *read_columns(struct table_shape *shape, const cJSON *known,
                                  const struct relation *relation, const struct relation *newest) {
    const cJSON *reads = config_get(shape->rule, "reads");
    shape->where = (struct predicate){.text = config_text(shape->rule, "where"),
                                      .columns = relation_create("", "")};
    shape->is_read = memory_alloc(relation->column_count + 1);
    for (size_t i = 0; i < relation->column_count; i++) {
        CONFIG_EACH (name, reads) {
            if (find_column(known, relation, name->valuestring) != &relation->columns[i])
                continue;
            if (relation->columns[i].masked || shape->is_read[i])
                return error_new(ERROR_INVALID, "`where` reads %s, which %s", name->valuestring,
                                 shape->is_read[i] ? "it also reads under another name"
                                                   : "the source's `mask` hides");
            shape->is_read[i] = true;
            relation_add_column(shape->where.columns, name->valuestring, "")->neutral =
                relation->columns[i].neutral;
        }
    }
    CONFIG_EACH (name, reads) {
        if (!find_column(known, relation, name->valuestring) &&
            !find_column(known, newest, name->valuestring))
            return no_column(relation, "where", name->valuestring);
    }
    return NULL;
}

static bool is_a_new_name(const struct rules *rules, const struct relation *seen) {
    CONFIG_EACH (rule, rules->tables) {
        if (config_text(rule, "as") && is_named(config_text(rule, "as"), seen))
            return true;
    }
    return false;
}

/* `seen` is the table as the consumer sees it. */
static struct error *check_distinct(const struct rules *rules, const struct relation *relation,
                                    const struct relation *seen) {
    const struct relations *captured = rules->captured;
    struct error *error = NULL;
    if (!is_a_new_name(rules, seen))
        return NULL;
    for (size_t i = 0; !error && i < captured->count; i++) {
        const struct relation *other = captured->items[i];
        if (is_same_table(other, relation) || !rules_want(rules, other))
            continue;
        const cJSON *rule = rules_find(rules, other);
        struct relation *rival = rule_rename(rule ? rule->string : "", rule, other);
        if (strcmp(rival->name, seen->name) == 0)
            error = error_new(ERROR_INVALID,
                              "tables: both %s and %s would be delivered as %s; give one of them "
                              "another name with `as`",
                              relation->name, other->name, seen->name);
        relation_release(rival);
    }
    return error;
}

struct table_shape rules_resolve(struct rules *rules, const struct relation *relation) {
    struct table_shape shape = {.rule = rules_find(rules, relation)};
    if (!shape.rule)
        shape.rule = adopt_copy(rules, relation);
    if (shape.rule) {
        const cJSON *known = learn(rules, shape.rule, relation);
        keep_columns(&shape, known, relation);
        struct error *problem = read_columns(&shape, known, relation, newest_of(rules, relation));
        if (!problem && !is_copy(rules, relation))
            problem = check_names(known, shape.rule, "exclude", relation);
        problem = problem ? problem : check_key(&shape, relation);
        shape.problem = error_wrap(problem, "tables: %s", shape.rule->string);
    }
    if (!shape.problem)
        shape.problem = check_distinct(rules, relation, shape.rule ? shape.relation : relation);
    return shape;
}

void table_shape_free(struct table_shape *shape, struct script *sandbox) {
    error_free(shape->problem);
    relation_release(shape->relation);
    free(shape->is_kept);
    free(shape->is_read);
    predicate_free(&shape->where, sandbox);
    *shape = (struct table_shape){0};
}

/* A name that fits nothing is most likely misspelt, and the table that was meant would go out with
 * all its columns and rows. */
static struct error *review_name(const struct rules *rules, const cJSON *rule) {
    const struct relations *captured = rules->captured;
    struct nearest nearest = {.typed = rule->string};
    bool is_awaited = config_flag(rule, "is_listed");
    if (has_binding(rules, rule))
        return NULL;
    for (size_t i = 0; i < captured->count; i++) {
        const struct relation *table = captured->items[i];
        if (is_named(rule->string, table))
            return NULL;
        is_awaited &= !relation_matches(table, rule->string);
        nearest_offer(&nearest, strchr(rule->string, '.') ? table->name : table->table);
    }
    if (is_awaited)
        return NULL;
    return with_advice(
        error_new(ERROR_INVALID, "tables: no captured table is named %s", rule->string), &nearest);
}

static struct error *review_table(struct rules *rules, const struct relation *table) {
    struct table_shape shape = rules_resolve(rules, table);
    struct error *problem = NULL;
    if (shape.rule && !is_copy(rules, table))
        problem =
            error_wrap(check_names(learn(rules, shape.rule, table), shape.rule, "columns", table),
                       "tables: %s", shape.rule->string);
    problem = problem ? problem : error_copy(shape.problem);
    table_shape_free(&shape, NULL);
    return problem;
}

struct error *rules_review(struct rules *rules) {
    const struct relations *captured = rules->captured;
    for (size_t i = 0; i < captured->count; i++)
        if (rules_find(rules, captured->items[i]) && rules_want(rules, captured->items[i]))
            TRY(review_table(rules, captured->items[i]));
    if (!captured->count)
        return NULL;
    CONFIG_EACH (rule, rules->tables) {
        TRY(review_name(rules, rule));
    }
    return NULL;
}

struct error *rules_check(const cJSON *tables, const struct relations *captured,
                          bool (*wants)(void *data, const struct relation *relation), void *data) {
    struct rules rules = {.tables = tables,
                          .known = cJSON_CreateObject(),
                          .captured = captured,
                          .wants = wants,
                          .data = data};
    struct error *error = rules_review(&rules);
    cJSON_Delete(rules.known);
    return error;
}
