#include "pipeline/event/event.h"

const char *op_name(enum op op) {
    static const char *const names[] = {
        "insert", "update", "delete",         "truncate",     "snapshot",
        "schema", "gap",    "snapshot_begin", "snapshot_end", "message",
    };
    return names[op];
}
