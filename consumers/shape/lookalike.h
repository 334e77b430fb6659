/* Recognizes a copy of a table. Migrations and backups make one beside the original, under a name
 * that no rule has, and it would be delivered with all that the original's rule holds back. */
#pragma once

#include "data/value/relation.h"
#include "runtime/entry/config.h"

/* `names` lists the columns of the table for which `rule` was written. */
bool is_lookalike(const cJSON *rule, const cJSON *names, const struct relation *relation);
