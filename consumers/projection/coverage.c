#include "consumers/projection/coverage.h"

#include "consumers/subscription/upstream.h"
#include "data/postgres/connection.h"
#include "modules/sql/database.h"
#include "runtime/base/embedded.h"
#include "runtime/entry/check.h"
#include "runtime/entry/host.h"

static struct error *narrow_identity(const struct relation *relation, const char *column) {
    struct buffer name = {0};
    pg_put_table_name(&name, relation);
    bool is_plain =
        !relation->name[strspn(relation->name, "abcdefghijklmnopqrstuvwxyz0123456789_.")];
    struct error *error =
        error_new(ERROR_INVALID,
                  "the replica identity of %s lacks the routing column %s, so deletes and moves "
                  "cannot be routed; run ALTER TABLE %s REPLICA IDENTITY FULL",
                  relation->name, column, is_plain ? relation->name : buffer_text(&name));
    buffer_free(&name);
    return error;
}

static struct error *check_column(const struct relation *relation, const char *name) {
    const struct column *column = relation_column(relation, name);
    if (!column)
        return error_new(ERROR_INVALID, "%s has no captured column %s; correct `tables`",
                         relation->name, name);
    if (column->masked)
        return error_new(
            ERROR_INVALID,
            "%s of %s is masked, so it cannot route; take it out of the source's `mask`", name,
            relation->name);
    return column->identity ? NULL : narrow_identity(relation, name);
}

struct error *coverage_check(const cJSON *tables, const struct relations *captured) {
    CONFIG_EACH (table, tables) {
        struct relation *relation;
        struct error *error = relations_resolve(captured, table->string, &relation);
        if (error && error->kind == ERROR_NOT_FOUND) {
            error_free(error);
            return error_new(ERROR_INVALID, "%s is not captured; add it to the source's tables",
                             table->string);
        }
        TRY(error);
        CONFIG_EACH (column, config_get(table, "column")) {
            TRY(check_column(relation, column->valuestring));
        }
    }
    return NULL;
}

static struct error *report_problems(struct pg_connection *connection, struct check *check,
                                     const char *file, const char *first, const char *second) {
    PGresult *problems;
    TRY(pg_query(connection, &problems, embedded_find(file)->data, PG_PARAMETERS(first, second)));
    for (int i = 0; i < PQntuples(problems); i++)
        check_problem(check, error_new(ERROR_INVALID, "%s", pg_text(problems, i, 0)));
    PQclear(problems);
    return NULL;
}

static struct error *check_catalog(struct pg_connection *connection, const cJSON *tables,
                                   struct check *check) {
    CONFIG_EACH (table, tables) {
        CONFIG_EACH (column, config_get(table, "column")) {
            TRY(report_problems(connection, check, "consumers/projection/narrow_identity.sql",
                                table->string, column->valuestring));
        }
    }
    char *names = cJSON_PrintUnformatted(tables);
    struct error *error = report_problems(
        connection, check, "consumers/projection/unlisted_children.sql", names, NULL);
    cJSON_free(names);
    return error;
}

void coverage_check_entry(struct entry *entry, struct check *check) {
    struct source *source = upstream_source(host_entry(config_text(entry->config, "from")));
    if (source)
        check_problem(check, source_check_complete(source));
    const struct entry *database = host_entry(config_text(entry->config, "db"));
    if (database->kind != &sql_postgres_kind)
        return;
    struct pg_connection *connection = NULL;
    struct error *unreachable = pg_connect(database->config, PG_FOR_SCRIPTS, NULL, &connection);
    if (!unreachable)
        check_problem(check, check_catalog(connection, config_get(entry->config, "tables"), check));
    error_free(unreachable); /* the database's own entry reports it */
    pg_close(connection);
}
