#include "pipeline/source/scan_driver.h"

bool scan_matches_on(const struct relation *relation, const struct column *column) {
    bool has_other_identity = false;
    if (!relation_identified_by_key(relation)) {
        for (size_t i = 0; i < relation->column_count; i++) {
            if (relation->columns[i].identity && relation->columns[i].masked)
                return column->key;
            has_other_identity |= relation->columns[i].identity;
        }
    }
    return has_other_identity ? column->identity : column->key;
}
