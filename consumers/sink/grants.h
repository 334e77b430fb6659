/* A sink's `capabilities`: what its script may reach, and which tables it gets to see. */
#pragma once

#include "consumers/subscription/upstream.h"
#include "runtime/permissions/permissions.h"

/* Adds what the script of a sink with these settings may do. */
void grants_add(const cJSON *config, struct permissions *permissions);
/* For `moontail check`: reports each `cdc:subscribe` that fits none of the tables that the source's
 * own check has found. */
void grants_check(struct entry *entry, struct check *check);

struct table_filter {
    const cJSON *config;
    /* For a sink that reads a feed. Grants then name its collections, and not the tables. */
    const struct view *view;
    cJSON *narrowed; /* the script's own list of names, or NULL; the filter owns it */
    struct relations seen;
};

void table_filter_init(struct table_filter *filter, const cJSON *config, const struct view *view);
void table_filter_free(struct table_filter *filter);

/* Any thread, while `narrowed` stays as it is. */
bool table_filter_passes(const struct table_filter *filter, const struct relation *relation);
/* The same as a callback. */
bool table_filter_wants(void *filter, const struct relation *relation);

/* Refuses a table when a grant that fits it also fits one that was admitted before. */
MUST_CHECK struct error *table_filter_admit(struct table_filter *filter, struct relation *relation);
MUST_CHECK struct error *table_filter_admit_all(struct table_filter *filter,
                                                const struct relations *tables);

/* As the sink starts: refuses a grant that can never fit a table, and logs each other name, granted
 * or the script's, that lets none of `tables` through. */
MUST_CHECK struct error *table_filter_review(const struct table_filter *filter,
                                             const struct entry *entry,
                                             const struct relations *tables);
