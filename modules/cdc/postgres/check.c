/* `moontail check`: what keeps the source from working, and the script that a DBA runs for it. */
#include "runtime/entry/check.h"
#include "modules/cdc/postgres/publication.h"
#include "modules/cdc/postgres/slot.h"

enum { SILENCE_MS = 30000 };

struct checkup {
    const struct pg_source *source;
    struct check *check;
    struct pg_connection *connection;
    struct pg_server server;
    struct pg_plan plan;
    struct buffer role; /* quoted */
    bool has_refusals;
};

/* A superuser needs no script, so theirs sets up a role that is not one. */
static void script_role(struct checkup *checkup, const char *name) {
    const char *role = name && !checkup->server.is_superuser ? name : "moontail";
    pg_put_identifier(&checkup->role, role);
    const char *quoted = buffer_text(&checkup->role);
    struct buffer block = {0};
    char *body =
        text_format("BEGIN CREATE ROLE %s; EXCEPTION WHEN duplicate_object THEN NULL; END", quoted);
    pg_put_literal(&block, body);
    check_sql(checkup->check, "DO %s;\n-- A new role also needs a password: \\password in psql.\n",
              buffer_text(&block));
    check_sql(checkup->check, "ALTER ROLE %s WITH LOGIN REPLICATION;\n", quoted);
    free(body);
    buffer_free(&block);
}

static void script_grant(struct checkup *checkup, const char *right, const char *name) {
    struct buffer object = {0};
    pg_put_identifier(&object, name);
    check_sql(checkup->check, "GRANT %s %s TO %s;\n", right, buffer_text(&object),
              checkup->role.data);
    buffer_free(&object);
}

static void script_tables(struct checkup *checkup, const char *database, int server_version) {
    const struct relations *tables = &checkup->plan.wanted;
    if (database)
        script_grant(checkup, "CONNECT ON DATABASE", database);
    struct buffer sql = {0};
    for (size_t i = 0; i < tables->count; i++) {
        const struct relation *table = tables->items[i];
        if (i == 0 || strcmp(table->schema, tables->items[i - 1]->schema) != 0)
            script_grant(checkup, "USAGE ON SCHEMA", table->schema);
        buffer_put_text(&sql, "GRANT SELECT ON ");
        pg_put_table_name(&sql, table);
        buffer_printf(&sql, " TO %s;\n", checkup->role.data);
    }
    pg_publication_put_sql(checkup->source, server_version, &checkup->plan, &sql);
    check_sql(checkup->check, "%s", buffer_text(&sql));
    buffer_free(&sql);
}

/* The role may not exist yet, so the script must do without a connection. It publishes nothing,
 * since the tables cannot be seen to be safe. */
static void script_unconnected(struct checkup *checkup) {
    const struct pg_source *source = checkup->source;
    char *role;
    error_free(pg_read_config(source->config, "user", &role));
    script_role(checkup, role);
    free(role);
    if (source->database)
        script_grant(checkup, "CONNECT ON DATABASE", source->database);
    check_sql(checkup->check, "-- moontail could not connect. Once it can, `moontail check --sql` "
                              "prints the grants and the publication.\n");
}

static void check_server(struct checkup *checkup) {
    const struct pg_source *source = checkup->source;
    struct check *check = checkup->check;
    struct error *problem = pg_server_read(source, checkup->connection, &checkup->server);
    if (error_has_code(problem, "WAL_LEVEL"))
        check_sql(check, "ALTER SYSTEM SET wal_level = logical; -- then restart Postgres\n");
    bool may_replicate = !problem;
    check_problem(check, problem);
    if (checkup->server.any_standby_counts)
        check_warning(check, "synchronous_standby_names admits this source as a synchronous "
                             "standby, so commits may wait for it instead of a real one. Name "
                             "the real standbys there");
    if (source->failover && !checkup->server.holds_for_failover)
        check_warning(check, "synchronized_standby_slots is empty, so the source can get ahead of "
                             "the standby, and a failover is then a gap. Name the standby's slot "
                             "there");
    struct pg_connection *link = NULL;
    if (may_replicate)
        check_problem(check, pg_connect(source->config, PG_FOR_REPLICATION, NULL, &link));
    pg_close(link);
}

static struct error *check_slot(struct checkup *checkup) {
    struct pg_slot slot;
    TRY(pg_slot_read(checkup->source, checkup->connection, &slot));
    if (slot.holder && !slot.is_foreign && check_beside_host(checkup->check))
        return NULL;
    if (slot.is_lost)
        return error_new(ERROR_CONFLICT,
                         "Postgres invalidated the slot %s. Run `moontail source reset %s`",
                         checkup->source->slot, checkup->source->id);
    TRY(pg_slot_problem(checkup->source, &slot));
    if (!slot.exists && slot.free_slots == 1)
        check_warning(checkup->check, "the source takes the last free replication slot, and each "
                                      "snapshot needs one for a moment. Raise "
                                      "max_replication_slots");
    return NULL;
}

static struct error *report_finding(void *data, enum pg_finding finding, struct error *problem,
                                    const char *subject, const char *statement) {
    struct checkup *checkup = data;
    if (finding == PG_TABLE_REFUSED && !checkup->source->tables) {
        check_warning(checkup->check, "%s is left out: %s", subject, problem->message);
        error_free(problem);
        return NULL;
    }
    check_problem(checkup->check, problem);
    checkup->has_refusals |= finding == PG_TABLE_REFUSED;
    if (statement)
        check_sql(checkup->check, "%s;\n", statement);
    return NULL;
}

static struct error *check_access(struct checkup *checkup) {
    const struct pg_plan *plan = &checkup->plan;
    struct buffer changes = {0};
    pg_publication_put_sql(checkup->source, 0, plan, &changes);
    const char *publication = changes.size ? checkup->source->publication : "";
    buffer_free(&changes);
    PGresult *result;
    TRY(pg_query_tables(checkup->connection, &result, "access", &plan->wanted, publication));
    for (int row = 0; row < PQntuples(result); row++) {
        check_problem(checkup->check,
                      error_new(ERROR_PERMISSION_DENIED, "%s", pg_text(result, row, 0)));
        if (pg_flag(result, row, 1))
            check_sql(checkup->check, "ALTER ROLE %s BYPASSRLS;\n", checkup->role.data);
    }
    PQclear(result);
    return NULL;
}

static struct error *check_tables(struct checkup *checkup) {
    const struct pg_source *source = checkup->source;
    struct pg_connection *connection = checkup->connection;
    TRY(pg_publication_plan(source, connection, report_finding, checkup, &checkup->plan));
    if (!checkup->plan.sends_everything)
        check_warning(checkup->check, "the publication %s does not send every kind of change",
                      source->publication);
    script_tables(checkup, PQdb(connection->raw), PQserverVersion(connection->raw));
    if (checkup->has_refusals)
        check_sql(checkup->check, "-- Then run `moontail check --sql` again, to publish the tables "
                                  "that were refused.\n");
    TRY(check_access(checkup));
    struct pg_catalog catalog = {0};
    struct error *error = source->owns_publication
                              ? pg_catalog_read_tables(connection, &checkup->plan.wanted, &catalog)
                              : pg_catalog_read(source, connection, &catalog);
    if (!error)
        error = source_check_tables(source->entry, &catalog.relations);
    pg_catalog_free(&catalog);
    return error;
}

void pg_check(void *self, struct check *check) {
    struct checkup checkup = {.source = self, .check = check};
    check_problem(check,
                  pg_connect(checkup.source->config, PG_FOR_CAPTURE, NULL, &checkup.connection));
    if (checkup.connection) {
        checkup.connection->silence_limit_ms = SILENCE_MS;
        check_server(&checkup);
        script_role(&checkup, PQuser(checkup.connection->raw));
        check_problem(check, check_slot(&checkup));
        check_problem(check, check_tables(&checkup));
    } else {
        script_unconnected(&checkup);
    }
    pg_close(checkup.connection);
    pg_plan_free(&checkup.plan);
    buffer_free(&checkup.role);
}
