#include "runtime/permissions/permissions.h"

#include "runtime/entry/host.h"

struct rule {
    char *action;
    char *resource;
};

struct permissions {
    struct rule *rules;
    size_t rule_count;
    char **policies; /* entry ids */
    size_t policy_count;
};

const struct kind policy_kind = {
    .name = "security.policy",
    .schema = "runtime/permissions/policy.lua",
    .tier = TIER_RESOURCE,
    .looked_up = true,
};

struct permissions *permissions_create(void) {
    return memory_alloc(sizeof(struct permissions));
}

void permissions_destroy(struct permissions *permissions) {
    if (!permissions)
        return;
    for (size_t i = 0; i < permissions->rule_count; i++) {
        free(permissions->rules[i].action);
        free(permissions->rules[i].resource);
    }
    for (size_t i = 0; i < permissions->policy_count; i++)
        free(permissions->policies[i]);
    free(permissions->rules);
    free(permissions->policies);
    free(permissions);
}

void permissions_add(struct permissions *permissions, const char *action, const char *resource) {
    permissions->rules =
        memory_resize(permissions->rules, permissions->rule_count + 1, sizeof(struct rule));
    permissions->rules[permissions->rule_count++] =
        (struct rule){text_copy(action), text_copy(resource)};
}

void permissions_add_policies(struct permissions *permissions, const cJSON *security) {
    CONFIG_EACH (id, config_get(security, "policies")) {
        permissions->policies =
            memory_resize(permissions->policies, permissions->policy_count + 1, sizeof(char *));
        permissions->policies[permissions->policy_count++] = text_copy(id->valuestring);
    }
}

/* Only `*` is special, unlike in fnmatch: `?` and `[` are ordinary in URLs. */
bool pattern_matches(const char *pattern, const char *text) {
    const char *after_star = NULL;
    const char *star_end = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_end = text;
        } else if (*pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            text = ++star_end;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

static bool any_matches(const cJSON *patterns, const char *text) {
    CONFIG_EACH (pattern, patterns) {
        if (pattern_matches(pattern->valuestring, text))
            return true;
    }
    return false;
}

bool permissions_allow(const struct permissions *permissions, const char *action,
                       const char *resource) {
    bool allowed = false;
    for (size_t i = 0; i < permissions->rule_count; i++) {
        const struct rule *rule = &permissions->rules[i];
        allowed |=
            pattern_matches(rule->action, action) && pattern_matches(rule->resource, resource);
    }
    for (size_t i = 0; i < permissions->policy_count; i++) {
        const struct entry *entry = host_entry(permissions->policies[i]);
        const cJSON *policy = entry ? config_get(entry->config, "policy") : NULL;
        /* A policy that a reload has removed may have been a deny, so nothing is allowed. */
        if (!policy)
            return false;
        if (any_matches(config_get(policy, "actions"), action) &&
            any_matches(config_get(policy, "resources"), resource)) {
            if (strcmp(config_text(policy, "effect"), "allow") != 0)
                return false;
            allowed = true;
        }
    }
    return allowed;
}

struct error *permissions_check(const struct permissions *permissions, const char *action,
                                const char *resource) {
    if (permissions_allow(permissions, action, resource))
        return NULL;
    struct error *error = error_new(ERROR_PERMISSION_DENIED,
                                    "permission denied: %s is not allowed on %s", action, resource);
    return error_with(error_with(error, "action", action), "resource", resource);
}
