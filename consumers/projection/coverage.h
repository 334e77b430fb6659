/* Whether a projection will hear of every change that it needs. Each error ends with the fix. */
#pragma once

#include "data/value/relation.h"
#include "runtime/entry/entry.h"

/* Checks the `tables` setting against a source's captured tables. */
MUST_CHECK struct error *coverage_check(const cJSON *tables, const struct relations *captured);
/* For `moontail check`, where no source runs: asks the projection's own database. It blocks. */
void coverage_check_entry(struct entry *entry, struct check *check);
