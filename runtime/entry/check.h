/* The findings of `moontail check`, about the entry that is being checked. */
#pragma once

#include "runtime/base/error.h"

struct check;

/* Something that keeps the entry from working. Takes `problem`, whose message ends with the fix;
 * NULL is no problem. */
void check_problem(struct check *check, struct error *problem);
/* Something that the operator should know. */
void check_warning(struct check *check, const char *format, ...) PRINTF_LIKE(2);
/* Whether a host is running this manifest, and so holds its slots and ports. */
bool check_beside_host(const struct check *check);
/* Adds to the script that `check --sql` prints for a DBA. */
void check_sql(struct check *check, const char *format, ...) PRINTF_LIKE(2);
