/* The one permission check, for policies, sink capabilities and API keys. Whatever nothing
 * allows is denied, and a policy that denies wins. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/entry/config.h"

struct permissions;

extern const struct kind policy_kind;

/* `*` in `pattern` matches any text. */
bool pattern_matches(const char *pattern, const char *text);

/* A set that allows nothing. */
struct permissions *permissions_create(void);
/* Accepts NULL. */
void permissions_destroy(struct permissions *permissions);

/* Allows an action on a resource. `*` in either pattern matches any text. */
void permissions_add(struct permissions *permissions, const char *action, const char *resource);
/* Adds the `security.policy` entries that an entry's `security` setting names. They are looked up
 * at each check, so a reload takes effect at once. */
void permissions_add_policies(struct permissions *permissions, const cJSON *security);

bool permissions_allow(const struct permissions *permissions, const char *action,
                       const char *resource);
/* NULL, or ERROR_PERMISSION_DENIED naming the action and the resource. */
MUST_CHECK struct error *permissions_check(const struct permissions *permissions,
                                           const char *action, const char *resource);
