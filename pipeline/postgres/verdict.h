/* A verdict says what happened to a table's rows between its fingerprint and a later state of the
 * catalog, apart from the changes that the stream sent. This file does no I/O. */
#pragma once

#include "pipeline/event/table_change.h"
#include "pipeline/postgres/fingerprint.h"

/* It borrows from the notes that it was made from. */
struct pg_verdict {
    struct table_change whole;
    struct table_change *parts; /* one for each partition that brought or took rows */
    size_t part_count;
    bool judged_columns; /* `whole` allows for the columns that were added */
    bool was_republished;
};

#define PG_NOTHING_HAPPENED ((struct pg_verdict){.whole.lossless = true})

/* Adds an effect on the whole table. Two different ones make ROWS_UNKNOWN. `reason` is static. */
void pg_verdict_add(struct pg_verdict *verdict, enum rows_effect rows, const char *reason);
/* The same for changes that the stream may never have sent. */
void pg_verdict_add_loss(struct pg_verdict *verdict, const char *reason);

/* The table has `facts` and the definition `relation` in the later state. `notes` describe its
 * partitions there, and may be NULL. */
void pg_verdict_compare(struct pg_verdict *verdict, const struct pg_fingerprint *was,
                        const cJSON *facts, const cJSON *notes, const struct relation *relation);
/* Adds what shows in the definitions that consumers get. */
void pg_verdict_compare_definitions(struct pg_verdict *verdict, const struct relation *previous,
                                    const struct relation *relation);
void pg_verdict_free(struct pg_verdict *verdict);
