#include "pipeline/postgres/scan_plan.h"

#include <stdio.h>

#include "runtime/base/embedded.h"

/* The fields of queries/scan.sql. */
enum { TABLE_OID, IS_PARTITIONED, IS_DEFERRABLE, SEARCH_PATH, COLLATIONS, KEY_TYPE };

struct error *pg_set_search_path(struct pg_connection *connection, const char *path) {
    return pg_query(connection, NULL, "SELECT set_config('search_path', $1, false)",
                    PG_PARAMETERS(path));
}

struct error *pg_clear_search_path(struct pg_connection *connection, struct error *outcome) {
    struct error *error = pg_set_search_path(connection, "");
    connection->broken |= error != NULL;
    if (!outcome)
        return error;
    error_free(error);
    return outcome;
}

/* Checks that the user's condition is one expression. The query has a parameter, so Postgres
 * refuses a second statement. It is tried in two different wrappers, because text such as `true) OR
 * (true` would escape from the key range, and cannot be valid in both. */
static struct error *check_condition(struct pg_connection *connection, const struct relation *table,
                                     const char *where) {
    static const char *const around[][2] = {{"(", ")"}, {"CASE WHEN", "THEN true END"}};
    for (size_t i = 0; i < COUNT_OF(around); i++) {
        struct buffer sql = {0};
        buffer_put_text(&sql, "SELECT");
        pg_put_from(&sql, table, true);
        buffer_printf(&sql, " WHERE %s %s\n%s LIMIT $1", around[i][0], where, around[i][1]);
        struct error *error = pg_query(connection, NULL, buffer_text(&sql), PG_PARAMETERS("0"));
        buffer_free(&sql);
        TRY(error_with_code(error_wrap(error, "the condition does not fit %s", table->name),
                            PG_BAD_CONDITION));
    }
    return NULL;
}

/* A table that is locked for now has the condition checked by its scan. */
static struct error *check_conditions(struct pg_connection *connection,
                                      const struct relations *tables, const char *where) {
    TRY(pg_query(connection, NULL, "RESET search_path", NULL));
    for (size_t i = 0; i < tables->count; i++) {
        struct error *error = check_condition(connection, tables->items[i], where);
        if (!pg_error_is(error, "55P03"))
            TRY(error);
        error_free(error);
    }
    return NULL;
}

struct error *pg_estimate(struct pg_connection *connection, const struct relations *tables,
                          const char *where, uint64_t *rows) {
    if (where)
        TRY(pg_clear_search_path(connection, check_conditions(connection, tables, where)));
    struct buffer list = {0}, name = {0};
    struct json_writer json = {.out = &list};
    json_open(&json, '[');
    for (size_t i = 0; i < tables->count; i++) {
        buffer_clear(&name);
        pg_put_table_name(&name, tables->items[i]);
        json_text(&json, buffer_text(&name));
    }
    json_close(&json, ']');
    PGresult *result;
    struct error *error =
        pg_query(connection, &result, embedded_find("pipeline/postgres/queries/estimate.sql")->data,
                 PG_PARAMETERS(buffer_text(&list)));
    for (int i = 0; i < PQntuples(result); i++)
        rows[i] = (uint64_t)pg_integer(result, i, 0);
    PQclear(result);
    buffer_free(&list);
    buffer_free(&name);
    return error;
}

bool pg_scan_plan_fits(const struct pg_scan_plan *plan, const PGresult *selected) {
    for (int i = 0; i < PQnfields(selected); i++)
        if (PQftable(selected, i) != plan->oid || PQftablecol(selected, i) != plan->numbers[i] ||
            PQftype(selected, i) != plan->columns[i].type_oid)
            return false;
    return true;
}

/* The catalog may be ahead of the journal. Names alone would then let a masked value through, in a
 * column that has taken another's name. */
static struct error *take_columns(struct pg_scan_plan *plan, struct pg_connection *connection,
                                  const struct relation *relation, const PGresult *selected) {
    plan->columns = memory_alloc((relation->column_count + 1) * sizeof *plan->columns);
    plan->numbers = memory_alloc((relation->column_count + 1) * sizeof *plan->numbers);
    bool fits = true;
    for (int i = 0; i < PQnfields(selected); i++) {
        const struct column *column = &relation->columns[i];
        const struct pg_type *type;
        plan->oid = PQftable(selected, i);
        plan->numbers[i] = PQftablecol(selected, i);
        plan->columns[i].type_oid = PQftype(selected, i);
        TRY(pg_type_find(connection, PQftype(selected, i), &type));
        fits &= type->base == column->base_type && (type->form == PG_ARRAY) == column->is_array &&
                (!column->id || column->id == (uint32_t)plan->numbers[i]) &&
                (!relation->table_id || relation->table_id == plan->oid);
    }
    return fits ? NULL : scan_busy(SCAN_AWAITS_DEFINITION);
}

static struct error *describe_columns(struct pg_scan_plan *plan, struct pg_connection *connection,
                                      const struct relation *relation) {
    struct buffer sql = {0};
    pg_put_select(&sql, relation, false);
    buffer_put_text(&sql, " LIMIT 0");
    PGresult *selected;
    TRY(pg_run(connection, &selected, &sql));
    struct error *error = take_columns(plan, connection, relation, selected);
    PQclear(selected);
    return error;
}

static struct error *query_table(struct pg_scan_plan *plan, struct pg_connection *connection,
                                 const struct scan_read *read, PGresult **result) {
    struct buffer name = {0}, types = {0}, *numbers = &plan->key_numbers;
    pg_put_table_name(&name, read->relation);
    buffer_put_byte(&types, '{');
    buffer_put_byte(numbers, '{');
    for (const struct column *key; plan->key_count < PG_MAX_KEY_COLUMNS &&
                                   (key = relation_key(read->relation, plan->key_count + 1));) {
        const char *comma = plan->key_count ? "," : "";
        size_t column = plan->key[plan->key_count++].column = key - read->relation->columns;
        buffer_printf(&types, "%s%u", comma, plan->columns[column].type_oid);
        buffer_printf(numbers, "%s%d", comma, plan->numbers[column]);
    }
    buffer_put_byte(&types, '}');
    buffer_put_byte(numbers, '}');
    struct error *error =
        pg_query(connection, result, embedded_find("pipeline/postgres/queries/scan.sql")->data,
                 PG_PARAMETERS(buffer_text(&name), buffer_text(numbers), buffer_text(&types),
                               read->where ? "t" : "f"));
    buffer_free(&types);
    buffer_free(&name);
    return error;
}

static struct error *describe_table(struct pg_scan_plan *plan, struct pg_connection *connection,
                                    const struct scan_read *read) {
    PGresult *result;
    TRY(query_table(plan, connection, read, &result));
    if (!read->relation->column_count)
        plan->oid = (Oid)pg_integer(result, 0, TABLE_OID);
    plan->partitioned = pg_flag(result, 0, IS_PARTITIONED);
    plan->deferrable = pg_flag(result, 0, IS_DEFERRABLE);
    plan->search_path = text_copy(PQntuples(result) ? pg_text(result, 0, SEARCH_PATH) : NULL);
    plan->collations = text_copy(pg_text(result, 0, COLLATIONS));
    for (size_t i = 0; i < plan->key_count; i++)
        plan->key[i].type = text_copy(pg_text(result, (int)i, KEY_TYPE));
    PQclear(result);
    return plan->search_path ? NULL : scan_busy(SCAN_AWAITS_DEFINITION);
}

/* Postgres 14 has no row filters. A publication that has the table's whole schema ignores one. */
static struct error *read_row_filter(struct pg_scan_plan *plan, const struct pg_source *source,
                                     struct pg_connection *connection) {
    if (PQserverVersion(connection->raw) < 150000)
        return NULL;
    char oid[16];
    snprintf(oid, sizeof oid, "%u", plan->oid);
    PGresult *result;
    TRY(pg_query(connection, &result,
                 "SELECT pg_get_expr(prqual, prrelid) FROM pg_publication_rel JOIN pg_publication p"
                 " ON p.oid = prpubid WHERE pubname = $1 AND prrelid = $2 AND prqual IS NOT NULL"
                 " AND NOT EXISTS (SELECT FROM pg_publication_namespace JOIN pg_class c"
                 " ON relnamespace = pnnspid WHERE pnpubid = p.oid AND c.oid = prrelid)",
                 PG_PARAMETERS(source->publication, oid)));
    if (PQntuples(result))
        buffer_printf(&plan->condition, " AND (%s)", pg_text(result, 0, 0));
    PQclear(result);
    return NULL;
}

static struct error *describe(struct pg_scan_plan *plan, struct pg_source *source,
                              struct pg_connection *connection, struct scan_read *read) {
    TRY(describe_columns(plan, connection, read->relation));
    TRY(describe_table(plan, connection, read));
    TRY(read_row_filter(plan, source, connection));
    if (read->where) {
        TRY(pg_set_search_path(connection, plan->search_path));
        TRY(pg_clear_search_path(connection,
                                 check_condition(connection, read->relation, read->where)));
        buffer_printf(&plan->condition, " AND (%s\n)", read->where);
    }
    return NULL;
}

struct error *pg_scan_plan_make(struct pg_source *source, struct pg_connection *connection,
                                struct scan_read *read) {
    struct pg_scan_plan *plan = memory_alloc(sizeof *plan);
    struct error *error = describe(plan, source, connection, read);
    if (error)
        pg_scan_plan_free(plan);
    else
        read->plan = plan;
    return error;
}

void pg_scan_plan_free(void *data) {
    struct pg_scan_plan *plan = data;
    for (size_t i = 0; i < plan->key_count; i++)
        free(plan->key[i].type);
    free(plan->columns);
    free(plan->numbers);
    free(plan->collations);
    free(plan->search_path);
    buffer_free(&plan->key_numbers);
    buffer_free(&plan->condition);
    free(plan);
}
