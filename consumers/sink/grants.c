#include "consumers/sink/grants.h"

#include "consumers/shape/rules.h"
#include "data/postgres/connection.h"
#include "pipeline/event/message.h"
#include "runtime/base/embedded.h"
#include "runtime/entry/check.h"
#include "runtime/entry/host.h"
#include "runtime/log/log.h"
#include "runtime/manifest/nearest.h"

#define SUBSCRIBE "cdc:subscribe:"

/* schema.lua has turned the capabilities into `rules` and `subscribes`. */
static const cJSON *grants_of(const struct table_filter *filter) {
    return config_get(filter->config, "subscribes");
}

void grants_add(const cJSON *config, struct permissions *permissions) {
    CONFIG_EACH (rule, config_get(config, "rules")) {
        permissions_add(permissions, config_text(rule, "action"), config_text(rule, "resource"));
    }
    permissions_add_policies(permissions, config_get(config, "security"));
}

void table_filter_init(struct table_filter *filter, const cJSON *config, const struct view *view) {
    *filter = (struct table_filter){.config = config, .view = view};
}

void table_filter_free(struct table_filter *filter) {
    cJSON_Delete(filter->narrowed);
    relations_free(&filter->seen);
}

/* The two names that a table goes by; NULL when the view hides it. */
struct names {
    const char *full;
    const char *bare;
};

static struct names names_of(const struct table_filter *filter, const struct relation *relation) {
    /* A bare name with a dot would pass for a table of another schema. */
    if (!filter->view)
        return (struct names){relation->name,
                              strchr(relation->table, '.') ? relation->name : relation->table};
    const char *name = filter->view->name_of(filter->view, relation);
    return (struct names){name, name};
}

static bool grant_fits(const cJSON *grant, struct names names) {
    const char *pattern = config_text(grant, "pattern");
    return names.full &&
           (pattern_matches(pattern, names.full) || pattern_matches(pattern, names.bare));
}

static bool is_granted(const struct table_filter *filter, const struct relation *relation) {
    struct names names = names_of(filter, relation);
    CONFIG_EACH (grant, grants_of(filter)) {
        if (grant_fits(grant, names))
            return true;
    }
    return false;
}

static bool has_name(const struct table_filter *filter, const struct relation *relation,
                     const char *name) {
    struct names names = names_of(filter, relation);
    return names.full && (strcmp(name, names.full) == 0 || strcmp(name, names.bare) == 0);
}

/* The script's names are matched as a stream's are. */
static bool is_asked_for(const struct table_filter *filter, const struct relation *relation,
                         const char *name) {
    return filter->view ? has_name(filter, relation, name) : relation_matches(relation, name);
}

bool table_filter_passes(const struct table_filter *filter, const struct relation *relation) {
    bool asked = !filter->narrowed;
    CONFIG_EACH (name, filter->narrowed) {
        asked = asked || is_asked_for(filter, relation, name->valuestring);
    }
    return asked && is_granted(filter, relation);
}

/* `seen` holds one version of each table that a grant without wildcards names. */
struct error *table_filter_admit(struct table_filter *filter, struct relation *relation) {
    bool named = false;
    if (filter->view || relation == message_relation() ||
        relations_find(&filter->seen, relation->schema, relation->table))
        return NULL;
    CONFIG_EACH (grant, grants_of(filter)) {
        const char *name = config_text(grant, "pattern");
        if (!has_name(filter, relation, name))
            continue;
        named = true;
        for (size_t i = 0; i < filter->seen.count; i++)
            if (has_name(filter, filter->seen.items[i], name) &&
                !(relation->table_id && relation->table_id == filter->seen.items[i]->table_id))
                return error_new(
                    ERROR_INVALID,
                    "the capability " SUBSCRIBE "%s fits both %s and %s; name the one that is "
                    "meant, as in " SUBSCRIBE "%s",
                    name, filter->seen.items[i]->name, relation->name, filter->seen.items[i]->name);
    }
    if (named)
        relations_add(&filter->seen, relation);
    return NULL;
}

struct error *table_filter_admit_all(struct table_filter *filter, const struct relations *tables) {
    for (size_t i = 0; i < tables->count; i++)
        TRY(table_filter_admit(filter, tables->items[i]));
    return NULL;
}

/* Whether the source lists a table that the grant may name, and that does not exist yet. */
static bool awaits_table(const cJSON *grant, const struct relations *tables) {
    CONFIG_EACH (listed, config_get(grant, "listed")) {
        bool exists = false;
        for (size_t i = 0; i < tables->count; i++)
            exists = exists || relation_matches(tables->items[i], listed->valuestring);
        if (!exists)
            return true;
    }
    return false;
}

/* NULL if the grant fits one of `tables` or awaits one. */
static struct error *review_grant(const struct table_filter *filter, const struct entry *entry,
                                  const cJSON *grant, const struct relations *tables) {
    const char *pattern = config_text(grant, "pattern");
    struct nearest nearest = {.typed = pattern};
    if (awaits_table(grant, tables) || strcmp(pattern, "*") == 0)
        return NULL;
    for (size_t i = 0; i < tables->count; i++) {
        struct names names = names_of(filter, tables->items[i]);
        if (grant_fits(grant, names))
            return NULL;
        if (names.full)
            nearest_offer(&nearest, strchr(pattern, '.') ? names.full : names.bare);
    }
    return error_new(
        ERROR_INVALID, "%s: the capability " SUBSCRIBE "%s fits no captured table; %s%s%s",
        entry_location(entry, config_text(grant, "setting")), pattern,
        nearest.best
            ? "did you mean \""
            : "correct it, or list a table that is yet to be created in the source's `tables`",
        nearest.best ? nearest.best : "", nearest.best ? "\"?" : "");
}

static bool passes_any(const struct table_filter *filter, const struct relations *tables,
                       const char *name) {
    for (size_t i = 0; i < tables->count; i++)
        if (is_asked_for(filter, tables->items[i], name) && is_granted(filter, tables->items[i]))
            return true;
    return false;
}

/* A source that lists no tables may gain one at any time, or have lost one whose changes are still
 * to be delivered. There, a grant that fits nothing must not keep the sink from starting. */
struct error *table_filter_review(const struct table_filter *filter, const struct entry *entry,
                                  const struct relations *tables) {
    CONFIG_EACH (grant, grants_of(filter)) {
        struct error *error = review_grant(filter, entry, grant, tables);
        if (error && config_get(grant, "listed"))
            return error;
        if (error)
            log_warn(entry->id, "%s", error->message);
        error_free(error);
    }
    CONFIG_EACH (name, filter->narrowed) {
        if (!passes_any(filter, tables, name->valuestring))
            log_warn(entry->id, "the script asks for %s, which is not captured or not granted",
                     name->valuestring);
    }
    return NULL;
}

bool table_filter_wants(void *filter, const struct relation *relation) {
    return table_filter_passes(filter, relation);
}

/* In Postgres, a query of a parent table also returns the rows of its children by inheritance, but
 * their changes belong to the children. So this warns when a sink is granted a parent and not a
 * child. */
static struct error *check_children(const struct table_filter *filter, const struct source *source,
                                    struct check *check) {
    struct pg_connection *connection;
    TRY(pg_connect(source_entry(source)->config, PG_FOR_CAPTURE, NULL, &connection));
    const struct relations *tables = source_tables(source);
    struct buffer granted = {0};
    buffer_put_text(&granted, "{0");
    for (size_t i = 0; i < tables->count; i++)
        if (is_granted(filter, tables->items[i]))
            buffer_printf(&granted, ",%u", (unsigned)tables->items[i]->table_id);
    buffer_put_byte(&granted, '}');
    PGresult *found = NULL;
    struct error *error =
        pg_query(connection, &found, embedded_find("consumers/sink/ungranted_children.sql")->data,
                 PG_PARAMETERS(buffer_text(&granted)));
    for (int i = 0; !error && i < PQntuples(found); i++)
        check_warning(check,
                      "%s shows the rows of its child by inheritance %s, which this sink does not "
                      "get; add the capability " SUBSCRIBE "%s for those",
                      pg_text(found, i, 0), pg_text(found, i, 1), pg_text(found, i, 1));
    PQclear(found);
    buffer_free(&granted);
    pg_close(connection);
    return error;
}

void grants_check(struct entry *entry, struct check *check) {
    const struct entry *from = host_entry(config_text(entry->config, "from"));
    const struct source *source = upstream_source(from);
    if (!source || !source_tables(source)->count)
        return;
    struct table_filter filter;
    table_filter_init(&filter, entry->config, upstream_view(from));
    CONFIG_EACH (grant, grants_of(&filter)) {
        struct error *error = review_grant(&filter, entry, grant, source_tables(source));
        /* A wildcard is the way to grant tables that nothing lists and that come later. */
        if (error && !config_get(grant, "listed") && strchr(config_text(grant, "pattern"), '*')) {
            check_warning(check, "%s", error->message);
            error_free(error);
        } else {
            check_problem(check, error);
        }
    }
    check_problem(check, table_filter_admit_all(&filter, source_tables(source)));
    check_problem(check, rules_check(config_get(entry->config, "tables"), source_tables(source),
                                     table_filter_wants, &filter));
    /* The source's own entry reports a database that cannot be reached. */
    if (!filter.view && source_origin(source)->has_lsn)
        error_free(check_children(&filter, source, check));
    table_filter_free(&filter);
}
