#include "modules/sink/grants.h"

#include <ctype.h>

#define SUBSCRIBE "cdc:subscribe:"
#define TABLE_ACTION "cdc.table"

/* What follows `prefix` in a capability, or NULL. */
static const char *argument_of(const cJSON *capability, const char *prefix) {
    const char *text = capability->valuestring;
    return text_has_prefix(text, prefix) ? text + strlen(prefix) : NULL;
}

static void grant_host(struct permissions *permissions, const char *host) {
    const char *colon = strrchr(host, ':');
    bool has_port = colon && !strchr(colon, ']');
    const char *schemes[] = {"http", "https"};
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        char *resource = text_format("%s://%s%s", schemes[i], host, has_port ? "" : ":*");
        for (char *at = resource; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        permissions_add(permissions, "http_client.request", resource);
        free(resource);
    }
}

void grants_add(const cJSON *config, struct permissions *permissions) {
    static const struct {
        const char *prefix;
        const char *action;
    } plain[] = {{"db:", "db.get"}, {"fs:", "fs.get"}, {"env:", "env.get"}};
    CONFIG_EACH (capability, config_get(config, "capabilities")) {
        const char *argument = argument_of(capability, "http:fetch:");
        if (argument)
            grant_host(permissions, argument);
        for (size_t i = 0; i < COUNT_OF(plain); i++)
            if ((argument = argument_of(capability, plain[i].prefix)))
                permissions_add(permissions, plain[i].action, argument);
    }
    permissions_add_policies(permissions, config_get(config, "security"));
}

void table_filter_init(struct table_filter *filter, const cJSON *config, const struct view *view) {
    *filter = (struct table_filter){config, view, permissions_create(), NULL, {0}};
    CONFIG_EACH (capability, config_get(config, "capabilities")) {
        const char *name = argument_of(capability, SUBSCRIBE);
        if (name)
            permissions_add(filter->granted, TABLE_ACTION, name);
    }
}

void table_filter_free(struct table_filter *filter) {
    permissions_destroy(filter->granted);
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

static bool is_granted(const struct table_filter *filter, const struct relation *relation) {
    struct names names = names_of(filter, relation);
    return names.full && (permissions_allow(filter->granted, TABLE_ACTION, names.full) ||
                          permissions_allow(filter->granted, TABLE_ACTION, names.bare));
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
    if (filter->view || relations_find(&filter->seen, relation->schema, relation->table))
        return NULL;
    CONFIG_EACH (capability, config_get(filter->config, "capabilities")) {
        const char *name = argument_of(capability, SUBSCRIBE);
        if (!name || !has_name(filter, relation, name))
            continue;
        named = true;
        for (size_t i = 0; i < filter->seen.count; i++)
            if (has_name(filter, filter->seen.items[i], name))
                return error_new(ERROR_INVALID,
                                 "the capability %s fits both %s and %s; name the one that is "
                                 "meant, as in " SUBSCRIBE "%s",
                                 capability->valuestring, filter->seen.items[i]->name,
                                 relation->name, filter->seen.items[i]->name);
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

typedef bool name_test_fn(const struct table_filter *filter, const struct relation *relation,
                          const char *name);

static bool fits_a_granted_table(const struct table_filter *filter, const struct relations *tables,
                                 name_test_fn *fits, const char *name) {
    for (size_t i = 0; i < tables->count; i++)
        if (fits(filter, tables->items[i], name) && is_granted(filter, tables->items[i]))
            return true;
    return false;
}

void table_filter_review(const struct table_filter *filter, const struct relations *tables,
                         void (*warn)(void *data, const char *message), void *data) {
    struct buffer message = {0};
    CONFIG_EACH (capability, config_get(filter->config, "capabilities")) {
        const char *name = argument_of(capability, SUBSCRIBE);
        if (!name || strchr(name, '*') || fits_a_granted_table(filter, tables, has_name, name))
            continue;
        buffer_printf(&message, "the capability %s fits no captured table",
                      capability->valuestring);
        warn(data, buffer_text(&message));
        buffer_clear(&message);
    }
    CONFIG_EACH (name, filter->narrowed) {
        if (fits_a_granted_table(filter, tables, is_asked_for, name->valuestring))
            continue;
        buffer_printf(&message, "the script asks for %s, which is not captured or not granted",
                      name->valuestring);
        warn(data, buffer_text(&message));
        buffer_clear(&message);
    }
    buffer_free(&message);
}
