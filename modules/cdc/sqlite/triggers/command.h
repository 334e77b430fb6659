/* `moontail drop-column`. SQLite refuses to drop a column that a trigger mentions, so this does it
 * in one transaction with replacing the triggers, and no change is missed. It needs no host. */
#pragma once

#include "runtime/commands/command.h"

int drop_column_main(const struct invocation *call);
