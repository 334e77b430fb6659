/* `moontail check`: what keeps the source from working, and the script that a DBA runs for it. */
#include "runtime/entry/check.h"
#include "pipeline/postgres/publication.h"
#include "pipeline/postgres/slot.h"

enum { SILENCE_MS = 30000 };

struct checker {
    const struct pg_source *source;
    struct check *check;
    struct pg_connection *connection;
    struct pg_server server;
    struct pg_plan plan;
    struct buffer role; /* quoted */
    bool has_refusals;
    bool lacks_wal_level;
};

/* Takes `body`, which is PL/pgSQL. */
static void script_block(struct checker *checker, char *body) {
    struct buffer block = {0};
    pg_put_literal(&block, body);
    check_sql(checker->check, "DO %s;\n", buffer_text(&block));
    buffer_free(&block);
    free(body);
}

/* An admin who is no superuser may not give every attribute, and the rest of the script must still
 * run. `managed_role`, unless NULL, is the role by which a managed service gives the same right. */
static void script_attribute(struct checker *checker, const char *attribute, const char *column,
                             const char *managed_role) {
    const char *role = checker->role.data;
    struct buffer name = {0}, body = {0};
    pg_put_literal(&name, role);
    buffer_printf(&body,
                  "BEGIN\n  IF NOT (SELECT %s FROM pg_roles WHERE oid = to_regrole(%s)) THEN\n"
                  "    ALTER ROLE %s WITH %s;\n  END IF;\n"
                  "EXCEPTION WHEN insufficient_privilege THEN\n",
                  column, buffer_text(&name), role, attribute);
    if (managed_role)
        buffer_printf(&body,
                      "  BEGIN\n    GRANT %s TO %s;\n    RETURN;\n"
                      "  EXCEPTION WHEN undefined_object OR insufficient_privilege THEN NULL;\n"
                      "  END;\n",
                      managed_role, role);
    buffer_printf(&body, "  RAISE WARNING 'Have a superuser run: ALTER ROLE %% WITH %s', %s;\nEND",
                  attribute, name.data);
    script_block(checker, text_copy(buffer_text(&body)));
    buffer_free(&name);
    buffer_free(&body);
}

/* A superuser already has every right, so for one the script sets up an ordinary role instead. */
static void script_role(struct checker *checker, const char *name) {
    pg_put_identifier(&checker->role, name && !checker->server.is_superuser ? name : "moontail");
    const char *role = buffer_text(&checker->role);
    struct buffer literal = {0};
    pg_put_literal(&literal, role);
    script_block(checker,
                 text_format("BEGIN\n  IF to_regrole(%s) IS NULL THEN CREATE ROLE %s; END IF;\nEND",
                             buffer_text(&literal), role));
    buffer_free(&literal);
    check_sql(checker->check, "-- A new role also needs a password: \\password in psql.\n");
    script_attribute(checker, "LOGIN", "rolcanlogin", NULL);
    script_attribute(checker, "REPLICATION", "rolreplication", "rds_replication");
}

static void script_grant(struct checker *checker, const char *right, const char *name) {
    struct buffer object = {0};
    pg_put_identifier(&object, name);
    check_sql(checker->check, "GRANT %s %s TO %s;\n", right, buffer_text(&object),
              checker->role.data);
    buffer_free(&object);
}

static void script_tables(struct checker *checker, const char *database, int server_version) {
    const struct relations *tables = &checker->plan.wanted;
    if (database)
        script_grant(checker, "CONNECT ON DATABASE", database);
    struct buffer sql = {0};
    for (size_t i = 0; i < tables->count; i++) {
        const struct relation *table = tables->items[i];
        if (i == 0 || strcmp(table->schema, tables->items[i - 1]->schema) != 0)
            script_grant(checker, "USAGE ON SCHEMA", table->schema);
        buffer_put_text(&sql, "GRANT SELECT ON ");
        pg_put_table_name(&sql, table);
        buffer_printf(&sql, " TO %s;\n", checker->role.data);
    }
    pg_publication_put_sql(checker->source, server_version, &checker->plan, &sql);
    check_sql(checker->check, "%s", buffer_text(&sql));
    buffer_free(&sql);
}

/* The role may not exist yet, so the script must do without a connection. It publishes nothing,
 * since the tables cannot be seen to be safe. */
static void script_unconnected(struct checker *checker) {
    const struct pg_source *source = checker->source;
    char *role;
    error_free(pg_read_config(source->config, "user", &role));
    script_role(checker, role);
    free(role);
    if (source->database)
        script_grant(checker, "CONNECT ON DATABASE", source->database);
    check_sql(checker->check, "-- moontail could not connect. Once it can, `moontail check --sql` "
                              "prints the grants and the publication.\n");
}

/* A standby does not show the primary's wal_level, but checks it before it looks for a slot. */
static struct error *check_primary(struct pg_connection *link) {
    struct error *error = pg_query(
        link, NULL, "START_REPLICATION SLOT " PG_OWN_PREFIX "no_such_slot LOGICAL 0/0", NULL);
    if (!pg_error_is(error, "42704"))
        return pg_error_fix(error, "Set wal_level = logical on the primary, and restart it");
    error_free(error);
    return NULL;
}

static void check_server(struct checker *checker) {
    const struct pg_source *source = checker->source;
    struct check *check = checker->check;
    struct error *problem = pg_server_read(source, checker->connection, &checker->server);
    checker->lacks_wal_level = error_has_code(problem, "WAL_LEVEL");
    if (checker->server.is_standby)
        check_sql(check, "-- The source is a standby. Run this on its primary.\n");
    bool may_replicate = !problem;
    check_problem(check, problem);
    if (checker->server.any_standby_counts)
        check_warning(check, "synchronous_standby_names admits this source as a synchronous "
                             "standby, so a commit may return while no real one has it, unless "
                             "those have replication slots. Name only the real standbys there");
    if (may_replicate && checker->server.is_standby && !checker->server.sends_feedback)
        check_warning(check, "the primary can remove catalog rows that this standby's slot needs, "
                             "which is a gap. On the standby, set hot_standby_feedback = on and "
                             "primary_slot_name");
    if (source->failover && !checker->server.holds_for_failover)
        check_warning(check, "synchronized_standby_slots is empty, so the source can get ahead of "
                             "the standby, and a failover is then a gap. Name the standby's slot "
                             "there");
    struct pg_connection *link = NULL;
    if (may_replicate)
        check_problem(check, pg_connect(source->config, PG_FOR_REPLICATION, NULL, &link));
    if (link && checker->server.is_standby)
        check_problem(check, check_primary(link));
    pg_close(link);
}

static struct error *check_slot(struct checker *checker) {
    struct pg_slot slot;
    TRY(pg_slot_read(checker->source, checker->connection, &slot));
    if (slot.holder && !slot.is_foreign && !slot.is_synced && check_beside_host(checker->check))
        return NULL;
    if (slot.invalidation && !slot.is_foreign)
        return error_new(ERROR_CONFLICT,
                         "Postgres invalidated the slot %s: %s. Run `moontail source reset %s`",
                         checker->source->slot, slot.invalidation, checker->source->id);
    TRY(pg_slot_problem(checker->source, &slot));
    if (!slot.exists && slot.free_slots == 1)
        check_warning(checker->check, "the source takes the last free replication slot, and each "
                                      "snapshot needs one for a moment. Raise "
                                      "max_replication_slots");
    return NULL;
}

static struct error *report_finding(void *data, enum pg_finding finding, struct error *problem,
                                    const char *subject, const char *statement) {
    struct checker *checker = data;
    if (finding == PG_TABLE_LEFT_OUT) {
        check_warning(checker->check, "%s is left out: %s", subject, problem->message);
        error_free(problem);
        return NULL;
    }
    check_problem(checker->check, problem);
    checker->has_refusals |= finding == PG_TABLE_REFUSED;
    if (statement)
        check_sql(checker->check, "%s;\n", statement);
    return NULL;
}

static struct error *check_access(struct checker *checker) {
    const struct pg_plan *plan = &checker->plan;
    struct buffer changes = {0};
    pg_publication_put_sql(checker->source, 0, plan, &changes);
    const char *publication = changes.size ? checker->source->publication : "";
    buffer_free(&changes);
    if (*publication && checker->server.is_standby) {
        check_problem(
            checker->check,
            error_new(ERROR_INVALID,
                      "the publication %s is missing or differs from `tables`. " PG_STANDBY_FIX,
                      publication));
        publication = "";
    }
    PGresult *result;
    TRY(pg_query_tables(checker->connection, &result, "access", &plan->wanted, publication));
    for (int row = 0; row < PQntuples(result); row++) {
        check_problem(checker->check,
                      error_new(ERROR_PERMISSION_DENIED, "%s", pg_text(result, row, 0)));
        if (pg_flag(result, row, 1))
            script_attribute(checker, "BYPASSRLS", "rolbypassrls", NULL);
    }
    PQclear(result);
    return NULL;
}

static struct error *check_tables(struct checker *checker) {
    const struct pg_source *source = checker->source;
    struct pg_connection *connection = checker->connection;
    TRY(pg_publication_plan(source, connection, report_finding, checker, &checker->plan));
    struct buffer quoted = {0};
    pg_put_identifier(&quoted, source->publication);
    if (checker->plan.needs_options)
        check_warning(
            checker->check,
            "the publication %s has other options than moontail needs, which can make the "
            "application's UPDATE and DELETE fail. The source mends that as it starts",
            source->publication);
    else if (!checker->plan.sends_everything)
        check_warning(checker->check,
                      "the publication %s does not send every kind of change. A copy of the rows "
                      "needs inserts, updates and deletes: run ALTER PUBLICATION %s SET (publish "
                      "= 'insert, update, delete, truncate')",
                      source->publication, buffer_text(&quoted));
    buffer_free(&quoted);
    script_tables(checker, PQdb(connection->raw), PQserverVersion(connection->raw));
    if (checker->has_refusals)
        check_sql(checker->check, "-- Then run `moontail check --sql` again, to publish the tables "
                                  "that were refused.\n");
    TRY(check_access(checker));
    struct pg_catalog catalog = {0};
    struct error *error = source->owns_publication
                              ? pg_catalog_read_tables(connection, &checker->plan.wanted, &catalog)
                              : pg_catalog_read(source, connection, &catalog);
    if (!error)
        error = source_check_tables(source->entry, &catalog.relations);
    pg_catalog_free(&catalog);
    return error;
}

void pg_check(void *self, struct check *check) {
    struct checker checker = {.source = self, .check = check};
    check_problem(check,
                  pg_connect(checker.source->config, PG_FOR_CAPTURE, NULL, &checker.connection));
    if (checker.connection) {
        checker.connection->silence_limit_ms = SILENCE_MS;
        check_server(&checker);
        script_role(&checker, PQuser(checker.connection->raw));
        check_problem(check, check_slot(&checker));
        check_problem(check, check_tables(&checker));
    } else {
        script_unconnected(&checker);
    }
    /* This statement needs a superuser, and would stop the script for anyone else, so it comes
     * last. */
    if (checker.lacks_wal_level)
        check_sql(check, "-- On a managed service, turn logical replication on in its settings.\n"
                         "ALTER SYSTEM SET wal_level = logical; -- then restart Postgres\n");
    pg_close(checker.connection);
    pg_plan_free(&checker.plan);
    buffer_free(&checker.role);
}
