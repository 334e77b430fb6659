/* Recognizes a copy of a table. Migration tools and backups create one beside the original, under a
 * name that no rule has. Without this check, the copy would be delivered with the columns and rows
 * that the original's rule leaves out. */
#pragma once

#include "data/value/relation.h"
#include "runtime/entry/config.h"

/* `names` lists the columns of the table for which `rule` was written. */
bool is_lookalike(const cJSON *rule, const cJSON *names, const struct relation *relation);
