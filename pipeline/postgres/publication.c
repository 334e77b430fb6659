#include "pipeline/postgres/publication.h"

#include "pipeline/postgres/names.h"

/* One statement locks each table that it names, and the server has room for only so many locks. */
enum { TABLES_PER_STATEMENT = 500 };

struct planner {
    const struct pg_source *source;
    struct pg_connection *connection;
    pg_finding_fn *found;
    void *data;
    struct pg_plan *plan;
    bool needs_identity;  /* the publication sends updates or deletes */
    struct relations all; /* in order of name */
    struct relations members;
    struct relations named; /* the wanted ones that `tables` names by themselves */
};

static void report_omission(const struct pg_source *source, const char *omitted) {
    struct buffer problem = {0};
    if (omitted) {
        buffer_printf(&problem, "the publication %s does not send %s. Run ALTER PUBLICATION ",
                      source->publication, omitted);
        pg_put_identifier(&problem, source->publication);
        buffer_put_text(&problem, " SET (publish = 'insert, update, delete, truncate')");
    }
    source_report_omission(source->entry, omitted ? buffer_text(&problem) : NULL);
    buffer_free(&problem);
}

/* It runs `batch`, which may hold other statements. */
static struct error *find_publication(struct planner *planner, struct pg_batch *batch) {
    enum { OID, OMITTED, SENDS_TRUNCATE, NEEDS_IDENTITY, HAS_OUR_OPTIONS };
    const struct pg_source *source = planner->source;
    struct pg_plan *plan = planner->plan;
    PGresult *result;
    pg_batch_add(batch, &result,
                 "SELECT oid, nullif(concat_ws(' or ', CASE WHEN NOT pubinsert THEN 'inserts' END,"
                 " CASE WHEN NOT pubupdate THEN 'updates' END,"
                 " CASE WHEN NOT pubdelete THEN 'deletes' END), ''), pubtruncate,"
                 " pubupdate OR pubdelete,"
                 " pubviaroot AND coalesce(to_jsonb(p) ->> 'pubgencols', 's') = 's'"
                 " FROM pg_publication p WHERE pubname = $1",
                 PG_PARAMETERS(source->publication));
    TRY(pg_batch_run(batch));
    bool exists = PQntuples(result) > 0, is_own = source->owns_publication;
    const char *omitted = exists ? pg_text(result, 0, OMITTED) : NULL;
    plan->publication = exists ? (Oid)pg_integer(result, 0, OID) : 0;
    plan->sends_everything = !exists || (!omitted && pg_flag(result, 0, SENDS_TRUNCATE));
    plan->needs_options =
        exists && is_own && !(plan->sends_everything && pg_flag(result, 0, HAS_OUR_OPTIONS));
    planner->needs_identity = is_own || (exists && pg_flag(result, 0, NEEDS_IDENTITY));
    report_omission(source, omitted);
    PQclear(result);
    if (exists || is_own)
        return NULL;
    return error_new(ERROR_NOT_FOUND,
                     "the publication %s does not exist in this database. Run CREATE PUBLICATION, "
                     "or give `tables` without `publication` for moontail to make its own",
                     source->publication);
}

#define TABLES_WHERE                                                                               \
    "SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "  \
    "WHERE "
#define IS_WHOLE_TABLE                                                                             \
    "relkind IN ('r', 'p') AND c.oid >= 16384 AND relpersistence <> 't' AND NOT relispartition"
#define IS_OWNED "pg_has_role(relowner, 'USAGE')"

static struct error *read_publication(struct planner *planner) {
    const struct pg_source *source = planner->source;
    struct pg_batch batch = {.connection = planner->connection};
    PGresult *members, *all = NULL;
    if (source->owns_publication)
        pg_batch_add(&batch, &members,
                     TABLES_WHERE "c.oid IN (SELECT prrelid FROM pg_publication_rel"
                                  " JOIN pg_publication p ON p.oid = prpubid WHERE pubname = $1)",
                     PG_PARAMETERS(source->publication));
    else
        pg_batch_add_published(&batch, &members, source);
    if (source->tables)
        pg_batch_add(&batch, &all, PG_ALL_TABLES, NULL);
    struct error *error = find_publication(planner, &batch);
    pg_take_tables(members, &planner->members);
    pg_take_tables(all, &planner->all);
    return error;
}

static struct error *want_named(struct planner *planner, const char *name) {
    const struct pg_source *source = planner->source;
    struct relation *table;
    struct error *problem = pg_resolve_sorted(&planner->all, name, &table);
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
    relations_add(&planner->named, table);
    return NULL;
}

static size_t add_covered(const char *pattern, const struct relations *from, struct relations *to) {
    size_t before = to->count;
    for (size_t i = 0; i < from->count; i++)
        if (pg_pattern_covers(pattern, from->items[i]))
            relations_add(to, from->items[i]);
    return to->count - before;
}

/* A schema may be empty so far, but one that does not exist is likely a misspelling. */
static struct error *want_schema(struct planner *planner, const char *pattern) {
    struct relations tables = {0}, schemas = {0}, found = {0};
    struct error *error = pg_list_tables(
        planner->connection, "SELECT oid, nspname, '' FROM pg_namespace", NULL, &schemas);
    if (!error && planner->source->owns_publication)
        error = pg_list_tables(planner->connection, TABLES_WHERE IS_WHOLE_TABLE, NULL, &tables);
    add_covered(pattern, planner->source->owns_publication ? &tables : &planner->members,
                &planner->plan->wanted);
    if (!error && !add_covered(pattern, &schemas, &found))
        error =
            planner->found(planner->data, PG_TABLE_MISSING,
                           error_new(ERROR_NOT_FOUND,
                                     "the schema of %s does not exist in the database %s. Create "
                                     "it, or correct `tables`",
                                     pattern, PQdb(planner->connection->raw)),
                           pattern, NULL);
    relations_free(&tables);
    relations_free(&schemas);
    relations_free(&found);
    return error;
}

static struct error *list_wanted(struct planner *planner) {
    const struct pg_source *source = planner->source;
    struct relations *wanted = &planner->plan->wanted;
    if (!source->tables && !source->owns_publication) {
        relations_add_all(wanted, &planner->members);
        return NULL;
    }
    if (!source->tables)
        return pg_list_tables(planner->connection, TABLES_WHERE IS_WHOLE_TABLE " AND " IS_OWNED,
                              NULL, wanted);
    pg_sort_by_name(&planner->all);
    CONFIG_EACH (item, source->tables) {
        const char *name = item->valuestring;
        TRY(pg_is_pattern(name) ? want_schema(planner, name) : want_named(planner, name));
    }
    pg_sort_tables(&planner->named);
    relations_add_all(wanted, &planner->named);
    pg_sort_tables(wanted);
    return NULL;
}

/* The rows of queries/unsafe.sql and queries/children.sql, as far as they have been read. */
struct problems {
    PGresult *result;
    int row;
};

/* Reports those of one table, and sets `*has_any` if there are some. */
static struct error *report_problems(struct planner *planner, struct problems *problems,
                                     const struct relation *table, enum pg_finding finding,
                                     bool *has_any) {
    const PGresult *result = problems->result;
    for (; problems->row < PQntuples(result) && pg_integer(result, problems->row, 0) == table->id;
         problems->row++) {
        *has_any = true;
        TRY(planner->found(planner->data, finding,
                           error_new(ERROR_INVALID, "%s", pg_text(result, problems->row, 1)),
                           table->name, pg_text(result, problems->row, 2)));
    }
    return NULL;
}

static struct error *judge(struct planner *planner, struct relation *table, struct problems *unsafe,
                           struct problems *children, const struct relations *unowned) {
    struct pg_plan *plan = planner->plan;
    bool is_member = pg_lists_oid(&planner->members, table->id), is_unsafe = false;
    bool is_named = pg_lists_oid(&planner->named, table->id);
    enum pg_finding finding = is_member  ? PG_TABLE_WRITES_FAIL
                              : is_named ? PG_TABLE_REFUSED
                                         : PG_TABLE_LEFT_OUT;
    TRY(report_problems(planner, unsafe, table, finding, &is_unsafe));
    TRY(report_problems(planner, children, table, PG_TABLE_PARTIAL, &(bool){false}));
    if (!planner->source->owns_publication)
        return NULL;
    if (is_member && is_unsafe)
        relations_add(&plan->withdrawn, table);
    else if (is_member && !pg_lists_oid(&plan->wanted, table->id))
        relations_add(&plan->removed, table);
    if (is_member || is_unsafe)
        return NULL;
    if (is_named || !pg_lists_oid(unowned, table->id)) {
        relations_add(&plan->added, table);
        return NULL;
    }
    relations_add(&plan->unowned, table);
    struct error *problem =
        error_new(ERROR_PERMISSION_DENIED, "only its owner can publish it. Have a DBA run the "
                                           "script that `moontail check --sql` prints");
    return planner->found(planner->data, PG_TABLE_LEFT_OUT, problem, table->name, NULL);
}

/* Finds the tables that are unsafe to publish. The source's own publication may still hold tables
 * that are no longer wanted, so those are checked too. A problem that other options of the
 * publication would fix is not blamed on a table. */
static struct error *judge_all(struct planner *planner) {
    const struct pg_source *source = planner->source;
    struct relations tables = {0}, unowned = {0};
    relations_add_all(&tables, &planner->plan->wanted);
    if (source->owns_publication)
        relations_add_all(&tables, &planner->members);
    pg_sort_tables(&tables);
    struct problems unsafe = {0}, children = {0};
    struct pg_batch batch = {.connection = planner->connection};
    pg_batch_add_tables(&batch, &children.result, "children", &planner->plan->wanted, NULL);
    if (planner->needs_identity)
        pg_batch_add_tables(&batch, &unsafe.result, "unsafe", &tables,
                            planner->plan->needs_options ? "" : source->publication);
    struct error *error = pg_batch_run(&batch);
    if (!error && source->owns_publication && planner->named.count < planner->plan->wanted.count)
        error = pg_list_tables(planner->connection,
                               TABLES_WHERE IS_WHOLE_TABLE " AND NOT " IS_OWNED, NULL, &unowned);
    for (size_t i = 0; !error && i < tables.count; i++)
        error = judge(planner, tables.items[i], &unsafe, &children, &unowned);
    PQclear(unsafe.result);
    PQclear(children.result);
    relations_free(&tables);
    relations_free(&unowned);
    return error;
}

static struct error *make_plan(struct planner *planner) {
    TRY(read_publication(planner));
    TRY(list_wanted(planner));
    return judge_all(planner);
}

struct error *pg_publication_plan(const struct pg_source *source, struct pg_connection *connection,
                                  pg_finding_fn *found, void *data, struct pg_plan *plan) {
    struct planner planner = {
        .source = source, .connection = connection, .found = found, .data = data, .plan = plan};
    struct error *error = make_plan(&planner);
    relations_free(&planner.all);
    relations_free(&planner.members);
    relations_free(&planner.named);
    return error;
}

/* Names the tables from `*index` on that fit one statement. ONLY keeps out children by inheritance,
 * which need not have a key. */
static void put_alter(const struct pg_source *source, const char *verb,
                      const struct relations *tables, size_t *index, struct buffer *sql) {
    buffer_printf(sql, "ALTER PUBLICATION %s %s TABLE", source->publication, verb);
    for (size_t i = 0; i < TABLES_PER_STATEMENT && *index < tables->count; i++) {
        buffer_put_text(sql, i ? ", ONLY " : " ONLY ");
        pg_put_table_name(sql, tables->items[(*index)++]);
    }
    buffer_put_text(sql, ";\n");
}

/* From 18, an UPDATE fails if the replica identity has a generated column that is not sent, and
 * pg_upgrade leaves a publication without that option. */
static void put_options(const struct pg_source *source, int server_version,
                        const struct pg_plan *plan, struct buffer *sql) {
    const char *generated = server_version >= 180000 ? ", publish_generated_columns = stored" : "";
    if (!plan->publication)
        buffer_printf(sql, "CREATE PUBLICATION %s WITH (publish_via_partition_root = true%s);\n",
                      source->publication, generated);
    else if (plan->needs_options)
        buffer_printf(sql,
                      "ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate', "
                      "publish_via_partition_root = true%s);\n",
                      source->publication, generated);
}

void pg_publication_put_sql(const struct pg_source *source, int server_version,
                            const struct pg_plan *plan, struct buffer *sql) {
    if (!source->owns_publication)
        return;
    put_options(source, server_version, plan, sql);
    for (size_t index = 0; index < plan->removed.count;)
        put_alter(source, "DROP", &plan->removed, &index, sql);
    for (size_t index = 0; index < plan->added.count;)
        put_alter(source, "ADD", &plan->added, &index, sql);
    for (size_t index = 0; index < plan->unowned.count;)
        put_alter(source, "ADD", &plan->unowned, &index, sql);
}

static struct error *run(const struct pg_source *source, struct pg_connection *connection,
                         struct buffer *sql) {
    struct error *error = pg_run(connection, NULL, sql);
    if (error && error->kind == ERROR_PERMISSION_DENIED)
        pg_error_fix(error, "%s",
                     text_has_prefix(source->publication, PG_TAIL_PREFIX)
                         ? "To tail a URL, the role must own the tables and have CREATE on the "
                           "database. Otherwise tail a source of a manifest"
                         : "Have a DBA run the script that `moontail check --sql` prints");
    return error_wrap(error, "cannot set up the publication %s", source->publication);
}

/* The first statement shares its transaction with those that `sql` has. */
static struct error *alter(const struct pg_source *source, struct pg_connection *connection,
                           const char *verb, const struct relations *tables, struct buffer *sql) {
    for (size_t index = 0; index < tables->count;) {
        put_alter(source, verb, tables, &index, sql);
        TRY(run(source, connection, sql));
    }
    return NULL;
}

struct error *pg_publication_withdraw(const struct pg_source *source,
                                      struct pg_connection *connection,
                                      const struct pg_plan *plan) {
    return alter(source, connection, "DROP", &plan->withdrawn, &(struct buffer){0});
}

struct error *pg_publication_apply(const struct pg_source *source, struct pg_connection *connection,
                                   struct pg_plan *plan) {
    if (!source->owns_publication)
        return NULL;
    struct buffer sql = {0};
    put_options(source, PQserverVersion(connection->raw), plan, &sql);
    bool sets_options = sql.size;
    TRY(alter(source, connection, "DROP", &plan->removed, &sql));
    TRY(alter(source, connection, "ADD", &plan->added, &sql));
    if (sql.size)
        TRY(run(source, connection, &sql));
    struct planner planner = {.source = source, .connection = connection, .plan = plan};
    return sets_options ? find_publication(&planner, &(struct pg_batch){.connection = connection})
                        : NULL;
}

struct error *pg_publication_restore_options(const struct pg_source *source,
                                             struct pg_connection *connection) {
    struct pg_plan plan = {0};
    if (source->owns_publication)
        TRY(find_publication(
            &(struct planner){.source = source, .connection = connection, .plan = &plan},
            &(struct pg_batch){.connection = connection}));
    return plan.needs_options ? pg_publication_apply(source, connection, &plan) : NULL;
}

void pg_plan_free(struct pg_plan *plan) {
    relations_free(&plan->wanted);
    relations_free(&plan->added);
    relations_free(&plan->removed);
    relations_free(&plan->withdrawn);
    relations_free(&plan->unowned);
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
        error_free(pg_publication_drop(link, pg_text(stale, row, 0))); /* may be gone already */
    PQclear(stale);
    return NULL;
}
