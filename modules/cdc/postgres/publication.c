#include "modules/cdc/postgres/publication.h"

struct planner {
    const struct pg_source *source;
    struct pg_connection *connection;
    pg_finding_fn *found;
    void *data;
    struct pg_plan *plan;
    struct relations all;
    struct relations members;
};

static struct error *find_publication(const struct pg_source *source,
                                      struct pg_connection *connection, struct pg_plan *plan) {
    PGresult *result;
    TRY(pg_query(connection, &result,
                 "SELECT oid, pubinsert AND pubupdate AND pubdelete AND pubtruncate"
                 " FROM pg_publication WHERE pubname = $1",
                 PG_PARAMETERS(source->publication)));
    bool exists = PQntuples(result) > 0;
    plan->publication = exists ? (Oid)pg_integer(result, 0, 0) : 0;
    plan->sends_everything = !exists || pg_flag(result, 0, 1);
    PQclear(result);
    if (exists || source->owns_publication)
        return NULL;
    return error_new(ERROR_NOT_FOUND,
                     "the publication %s does not exist in this database. Run CREATE PUBLICATION, "
                     "or give `tables` without `publication` for moontail to make its own",
                     source->publication);
}

struct error *pg_publication_list(const struct pg_source *source, struct pg_connection *connection,
                                  struct relations *tables) {
    return pg_list_tables(connection,
                          "SELECT c.oid, nspname, relname FROM pg_publication p"
                          " JOIN pg_publication_rel ON prpubid = p.oid JOIN pg_class c"
                          " ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace"
                          " WHERE pubname = $1",
                          source->publication, tables);
}

static struct error *list_members(struct planner *planner) {
    if (!planner->source->owns_publication)
        return pg_list_published(planner->source, planner->connection, &planner->members);
    return pg_publication_list(planner->source, planner->connection, &planner->members);
}

static struct error *want_named(struct planner *planner, const char *name) {
    const struct pg_source *source = planner->source;
    struct relation *table;
    struct error *problem = pg_resolve(&planner->all, name, &table);
    if (problem && problem->kind == ERROR_NOT_FOUND) {
        error_free(problem);
        problem = error_new(ERROR_NOT_FOUND,
                            "the table %s does not exist in the database %s. Create it, or correct "
                            "`tables`",
                            name, PQdb(planner->connection->raw));
        return planner->found(planner->data, PG_TABLE_MISSING, problem, name, NULL);
    }
    if (problem)
        return planner->found(planner->data, PG_TABLE_REFUSED, problem, name, NULL);
    if (!source->owns_publication && !pg_lists_oid(&planner->members, table->id)) {
        problem = error_new(ERROR_INVALID,
                            "the publication %s does not send %s. Run ALTER PUBLICATION ... ADD "
                            "TABLE; a partitioned table also needs publish_via_partition_root",
                            source->publication, table->name);
        return planner->found(planner->data, PG_TABLE_MISSING, problem, name, NULL);
    }
    if (!pg_lists_oid(&planner->plan->wanted, table->id))
        relations_add(&planner->plan->wanted, table);
    return NULL;
}

static struct error *list_wanted(struct planner *planner) {
    const struct pg_source *source = planner->source;
    if (!source->tables && !source->owns_publication) {
        relations_add_all(&planner->plan->wanted, &planner->members);
        return NULL;
    }
    if (!source->tables)
        return pg_list_tables(planner->connection,
                              "SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n"
                              " ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND c.oid >="
                              " 16384 AND relpersistence <> 't' AND NOT relispartition"
                              " AND pg_has_role(relowner, 'USAGE')",
                              NULL, &planner->plan->wanted);
    TRY(pg_list_all_tables(planner->connection, &planner->all));
    CONFIG_EACH (name, source->tables)
        TRY(want_named(planner, name->valuestring));
    return NULL;
}

static struct error *judge(struct planner *planner, struct relation *table,
                           const PGresult *unsafe) {
    bool is_member = pg_lists_oid(&planner->members, table->id), safe = true;
    for (int row = 0; row < PQntuples(unsafe); row++) {
        if (pg_integer(unsafe, row, 0) != table->id)
            continue;
        safe = false;
        TRY(planner->found(planner->data, is_member ? PG_TABLE_ENDANGERED : PG_TABLE_REFUSED,
                           error_new(ERROR_INVALID, "%s", pg_text(unsafe, row, 1)), table->name,
                           pg_text(unsafe, row, 2)));
    }
    if (safe && !is_member && planner->source->owns_publication)
        relations_add(&planner->plan->added, table);
    return NULL;
}

static struct error *make_plan(struct planner *planner) {
    struct pg_plan *plan = planner->plan;
    TRY(find_publication(planner->source, planner->connection, plan));
    TRY(list_members(planner));
    TRY(list_wanted(planner));
    for (size_t i = 0; planner->source->owns_publication && i < planner->members.count; i++)
        if (!pg_lists_oid(&plan->wanted, planner->members.items[i]->id))
            relations_add(&plan->removed, planner->members.items[i]);
    if (!plan->sends_everything && !planner->source->owns_publication)
        return NULL; /* such a publication may well hold tables without a key */
    PGresult *unsafe;
    TRY(pg_query_tables(planner->connection, &unsafe, "unsafe", &plan->wanted, NULL));
    struct error *error = NULL;
    for (size_t i = 0; !error && i < plan->wanted.count; i++)
        error = judge(planner, plan->wanted.items[i], unsafe);
    PQclear(unsafe);
    return error;
}

struct error *pg_publication_plan(const struct pg_source *source, struct pg_connection *connection,
                                  pg_finding_fn *found, void *data, struct pg_plan *plan) {
    struct planner planner = {
        .source = source, .connection = connection, .found = found, .data = data, .plan = plan};
    struct error *error = make_plan(&planner);
    relations_free(&planner.all);
    relations_free(&planner.members);
    return error;
}

/* ONLY keeps out children by inheritance, which need not have a key. */
static void put_alter(const struct pg_source *source, const char *verb,
                      const struct relations *tables, struct buffer *sql) {
    if (tables->count == 0)
        return;
    buffer_printf(sql, "ALTER PUBLICATION %s %s TABLE", source->publication, verb);
    for (size_t i = 0; i < tables->count; i++) {
        buffer_put_text(sql, i ? ", ONLY " : " ONLY ");
        pg_put_table_name(sql, tables->items[i]);
    }
    buffer_put_text(sql, ";\n");
}

void pg_publication_put_sql(const struct pg_source *source, int server_version,
                            const struct pg_plan *plan, struct buffer *sql) {
    if (!source->owns_publication)
        return;
    /* From 18, an UPDATE fails if the replica identity has a generated column that is not sent. */
    if (!plan->publication)
        buffer_printf(sql, "CREATE PUBLICATION %s WITH (publish_via_partition_root = true%s);\n",
                      source->publication,
                      server_version >= 180000 ? ", publish_generated_columns = stored" : "");
    put_alter(source, "DROP", &plan->removed, sql);
    put_alter(source, "ADD", &plan->added, sql);
}

struct error *pg_publication_apply(const struct pg_source *source, struct pg_connection *connection,
                                   struct pg_plan *plan) {
    struct buffer sql = {0};
    pg_publication_put_sql(source, PQserverVersion(connection->raw), plan, &sql);
    if (sql.size == 0)
        return NULL;
    struct error *error = pg_run(connection, NULL, &sql);
    if (error && error->kind == ERROR_PERMISSION_DENIED)
        pg_error_fix(error, "%s",
                     text_has_prefix(source->publication, PG_TAIL_PREFIX)
                         ? "To tail a URL, the role must own the tables and have CREATE on the "
                           "database. Otherwise tail a source of a manifest"
                         : "Have a DBA run the script that `moontail check --sql` prints");
    TRY(error_wrap(error, "cannot set up the publication %s", source->publication));
    return find_publication(source, connection, plan);
}

void pg_plan_free(struct pg_plan *plan) {
    relations_free(&plan->wanted);
    relations_free(&plan->added);
    relations_free(&plan->removed);
}

struct error *pg_publication_drop(struct pg_connection *connection, const char *name) {
    struct buffer sql = {0};
    buffer_put_text(&sql, "DROP PUBLICATION IF EXISTS ");
    pg_put_identifier(&sql, name);
    return pg_run(connection, NULL, &sql);
}

struct error *pg_publication_claim(const struct pg_source *source, struct pg_connection *link) {
    if (!text_has_prefix(source->publication, PG_TAIL_PREFIX))
        return NULL;
    struct buffer sql = {0};
    buffer_printf(&sql,
                  "SELECT pg_advisory_lock_shared(hashtextextended('%s', 0));"
                  "SELECT pubname FROM pg_publication WHERE CASE WHEN starts_with(pubname, '%s')"
                  " AND pubname <> '%s' AND pg_has_role(pubowner, 'USAGE')"
                  " AND pubname NOT IN (SELECT slot_name FROM pg_replication_slots)"
                  " THEN pg_try_advisory_xact_lock(hashtextextended(pubname, 0)) END",
                  source->publication, PG_TAIL_PREFIX, source->publication);
    PGresult *stale;
    TRY(pg_run(link, &stale, &sql));
    for (int row = 0; row < PQntuples(stale); row++)
        error_free(pg_publication_drop(link, pg_text(stale, row, 0))); /* another may be first */
    PQclear(stale);
    return NULL;
}
