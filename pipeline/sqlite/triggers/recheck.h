/* Compares what the triggers last reported of a table's rows with the table. */
#pragma once

#include "pipeline/sqlite/catalog.h"

struct recheck {
    const char *tag;
    int64_t first_row; /* of the outbox, to compare from */
    const char *name;  /* that the table has there */
    const struct relation *relation;
    /* For each column, its slot there, from 1; 0 if it has none, and so counts as NULL. */
    const uint32_t *slots;
};

/* Whether some row has another value in that column than was reported. The table needs a key. */
MUST_CHECK struct error *recheck_column(sqlite3 *handle, const struct recheck *recheck,
                                        size_t index, bool *differs);
