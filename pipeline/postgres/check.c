/* `moontail check`: what keeps the source from working, and the script that a DBA runs for it. */
#include "runtime/entry/check.h"
#include "pipeline/postgres/publication.h"
#include "pipeline/postgres/slot.h"

enum { SILENCE_MS = 30000 };

struct checkup {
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
static void script_block(struct checkup *checkup, char *body) {
    struct buffer block = {0};
    pg_put_literal(&block, body);
    check_sql(checkup->check, "DO %s;\n", buffer_text(&block));
    buffer_free(&block);
    free(body);
}

/* An admin who is no superuser may not give every attribute, and the rest of the script must still
 * run. `managed_role`, unless NULL, is the role by which a managed service gives the same right. */
static void script_attribute(struct checkup *checkup, const char *attribute, const char *column,
                             const char *managed_role) {
    const char *role = checkup->role.data;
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
    script_block(checkup, text_copy(buffer_text(&body)));
    buffer_free(&name);
    buffer_free(&body);
}

/* A superuser needs no script, so theirs sets up a role that is not one. */
static void script_role(struct checkup *checkup, const char *name) {
    pg_put_identifier(&checkup->role, name && !checkup->server.is_superuser ? name : "moontail");
    const char *role = buffer_text(&checkup->role);
    struct buffer literal = {0};
    pg_put_literal(&literal, role);
    script_block(checkup,
                 text_format("BEGIN\n  IF to_regrole(%s) IS NULL THEN CREATE ROLE %s; END IF;\nEND",
                             buffer_text(&literal), role));
    buffer_free(&literal);
    check_sql(checkup->check, "-- A new role also needs a password: \\password in psql.\n");
    script_attribute(checkup, "LOGIN", "rolcanlogin", NULL);
    script_attribute(checkup, "REPLICATION", "rolreplication", "rds_replication");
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

/* A standby does not show the primary's wal_level, but checks it before it looks for a slot. */
static struct error *check_primary(struct pg_connection *link) {
    struct error *error = pg_query(
        link, NULL, "START_REPLICATION SLOT " PG_OWN_PREFIX "no_such_slot LOGICAL 0/0", NULL);
    if (!pg_error_is(error, "42704"))
        return pg_error_fix(error, "Set wal_level = logical on the primary, and restart it");
    error_free(error);
    return NULL;
}

static void check_server(struct checkup *checkup) {
    const struct pg_source *source = checkup->source;
    struct check *check = checkup->check;
    struct error *problem = pg_server_read(source, checkup->connection, &checkup->server);
    checkup->lacks_wal_level = error_has_code(problem, "WAL_LEVEL");
    if (checkup->server.is_standby)
        check_sql(check, "-- The source is a standby. Run this on its primary.\n");
    bool may_replicate = !problem;
    check_problem(check, problem);
    if (checkup->server.any_standby_counts)
        check_warning(check, "synchronous_standby_names admits this source as a synchronous "
                             "standby, so a commit may return while no real one has it, unless "
                             "those have replication slots. Name only the real standbys there");
    if (may_replicate && checkup->server.is_standby && !checkup->server.sends_feedback)
        check_warning(check, "the primary can remove catalog rows that this standby's slot needs, "
                             "which is a gap. On the standby, set hot_standby_feedback = on and "
                             "primary_slot_name");
    if (source->failover && !checkup->server.holds_for_failover)
        check_warning(check, "synchronized_standby_slots is empty, so the source can get ahead of "
                             "the standby, and a failover is then a gap. Name the standby's slot "
                             "there");
    struct pg_connection *link = NULL;
    if (may_replicate)
        check_problem(check, pg_connect(source->config, PG_FOR_REPLICATION, NULL, &link));
    if (link && checkup->server.is_standby)
        check_problem(check, check_primary(link));
    pg_close(link);
}

static struct error *check_slot(struct checkup *checkup) {
    struct pg_slot slot;
    TRY(pg_slot_read(checkup->source, checkup->connection, &slot));
    if (slot.holder && !slot.is_foreign && !slot.is_synced && check_beside_host(checkup->check))
        return NULL;
    if (slot.invalidation && !slot.is_foreign)
        return error_new(ERROR_CONFLICT,
                         "Postgres invalidated the slot %s: %s. Run `moontail source reset %s`",
                         checkup->source->slot, slot.invalidation, checkup->source->id);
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
    if (finding == PG_TABLE_LEFT_OUT) {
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
    if (*publication && checkup->server.is_standby) {
        check_problem(
            checkup->check,
            error_new(ERROR_INVALID,
                      "the publication %s is missing or differs from `tables`. " PG_STANDBY_FIX,
                      publication));
        publication = "";
    }
    PGresult *result;
    TRY(pg_query_tables(checkup->connection, &result, "access", &plan->wanted, publication));
    for (int row = 0; row < PQntuples(result); row++) {
        check_problem(checkup->check,
                      error_new(ERROR_PERMISSION_DENIED, "%s", pg_text(result, row, 0)));
        if (pg_flag(result, row, 1))
            script_attribute(checkup, "BYPASSRLS", "rolbypassrls", NULL);
    }
    PQclear(result);
    return NULL;
}

static struct error *check_tables(struct checkup *checkup) {
    const struct pg_source *source = checkup->source;
    struct pg_connection *connection = checkup->connection;
    TRY(pg_publication_plan(source, connection, report_finding, checkup, &checkup->plan));
    struct buffer quoted = {0};
    pg_put_identifier(&quoted, source->publication);
    if (checkup->plan.needs_options)
        check_warning(
            checkup->check,
            "the publication %s has other options than moontail needs, which can make the "
            "application's UPDATE and DELETE fail. The source mends that as it starts",
            source->publication);
    else if (!checkup->plan.sends_everything)
        check_warning(checkup->check,
                      "the publication %s does not send every kind of change. A copy of the rows "
                      "needs inserts, updates and deletes: run ALTER PUBLICATION %s SET (publish "
                      "= 'insert, update, delete, truncate')",
                      source->publication, buffer_text(&quoted));
    buffer_free(&quoted);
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
    /* It comes last, since only a superuser gets past it. */
    if (checkup.lacks_wal_level)
        check_sql(check, "-- On a managed service, turn logical replication on in its settings.\n"
                         "ALTER SYSTEM SET wal_level = logical; -- then restart Postgres\n");
    pg_close(checkup.connection);
    pg_plan_free(&checkup.plan);
    buffer_free(&checkup.role);
}
