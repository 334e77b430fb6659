/* A sink's `capabilities`: what its script may reach, and which tables it gets to see. */
#pragma once

#include "modules/subscription/upstream.h"
#include "runtime/permissions/permissions.h"

/* Adds what the script of a sink with these settings may do. */
void grants_add(const cJSON *config, struct permissions *permissions);

struct table_filter {
    const cJSON *config;
    const struct view *view; /* with one, its names stand for the tables' */
    struct permissions *granted;
    cJSON *narrowed; /* the script's own list of names, or NULL; the filter owns it */
    struct relations seen;
};

void table_filter_init(struct table_filter *filter, const cJSON *config, const struct view *view);
void table_filter_free(struct table_filter *filter);

/* Any thread, while `narrowed` stays as it is. */
bool table_filter_passes(const struct table_filter *filter, const struct relation *relation);

/* Refuses a table when a grant that fits it also fits one that was admitted before. */
MUST_CHECK struct error *table_filter_admit(struct table_filter *filter, struct relation *relation);
MUST_CHECK struct error *table_filter_admit_all(struct table_filter *filter,
                                                const struct relations *tables);

/* Calls `warn` about each name, granted or the script's, that lets none of `tables` through. */
void table_filter_review(const struct table_filter *filter, const struct relations *tables,
                         void (*warn)(void *data, const char *message), void *data);
