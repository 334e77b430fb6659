/* An entry's `tables`, and what they mean for each version of a table.
 *
 * A rule names a table and its columns, and then holds on to their identities. So an excluded
 * column stays out after it or its table is renamed, and a rule that is written for today's names
 * also serves the changes that were captured under earlier ones. The identities are kept in
 * `known`, which a subscription stores:
 *
 *   {TABLE: {"rule": its name in `tables`, "columns": ["ID NAME", ...]}}
 *
 * A table that appears later, has no rule and looks like a copy of one that has, gets that rule
 * too, with "is_copy". The original has "names", its columns, to compare with. A lookalike that was
 * there before the rule is the user's to name, and has the rule "". */
#pragma once

#include "consumers/shape/predicate.h"
#include "runtime/entry/config.h"

struct rules {
    const cJSON *tables;
    cJSON *known;
    bool has_learned;                 /* `known` has changed */
    const struct relations *captured; /* the source's tables as they are now */
    /* Whether the consumer reads a table; NULL for all. */
    bool (*wants)(void *data, const struct relation *relation);
    void *data;
    const char *owner; /* the entry in whose name a copy is logged, or NULL */
};

/* One version of a table under its rule. */
struct table_shape {
    const cJSON *rule;
    /* Why none of its rows may be delivered. The rest is still filled in. */
    struct error *problem;

    /* These are zero without a rule. */
    struct relation *relation; /* as the consumer sees it */
    bool *is_kept;             /* for each column of the version */
    bool *is_read;             /* by `where` */
    struct predicate where;    /* over those columns */
};

enum { TABLE_KEY_SIZE = 24 };

/* TABLE above. It may be written to `text`. */
const char *rules_key(char text[TABLE_KEY_SIZE], const struct relation *relation);
bool rules_want(const struct rules *rules, const struct relation *relation);
/* The rule that applies to a table, or NULL. */
const cJSON *rules_find(const struct rules *rules, const struct relation *relation);
/* An empty relation with the name that a table has under `rule`, which is called `name`. */
struct relation *rule_rename(const char *name, const cJSON *rule, const struct relation *relation);

struct table_shape rules_resolve(struct rules *rules, const struct relation *relation);
void table_shape_free(struct table_shape *shape, struct script *sandbox);

/* Checks the rules against the source. Each rule must name a table that is captured now, was
 * captured earlier, or is listed by the source and yet to be created. Each column that it names
 * must exist, or have existed. */
MUST_CHECK struct error *rules_review(struct rules *rules);
/* The same for `check`, which goes by today's names alone. */
MUST_CHECK struct error *rules_check(const cJSON *tables, const struct relations *captured,
                                     bool (*wants)(void *data, const struct relation *relation),
                                     void *data);
