/* Works out the attnums of the columns in a RELATION message. The message lists its columns in
 * attnum order but does not give the numbers, and it describes the table at some moment between the
 * journal's last definition and the present catalog. This file does no I/O. */
#pragma once

#include "data/value/relation.h"
#include "runtime/entry/config.h"

struct pg_evidence {
    const struct relation *recorded; /* the journal's definition, or NULL */
    const cJSON *recorded_facts;     /* its fingerprint's, or NULL */
    const cJSON *facts;              /* the catalog's; NULL if the table is gone */
    uint32_t xid;                    /* of the transaction that the message is in */
};

/* Sets the `id` of each column, and returns whether those are proved, rather than guessed from
 * names. */
bool pg_find_attnums(struct relation *sent, const struct pg_evidence *evidence);
