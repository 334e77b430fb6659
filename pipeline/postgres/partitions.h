/* The partitions that the journal knows of. A partition that is attached and detached between two
 * looks at the catalog causes no event, so nothing would remove its rows from a copy. A scan
 * therefore waits while a table has a partition that is not known. */
#pragma once

#include "pipeline/postgres/fingerprint.h"

/* A field that lists the partitions of the table whose OID takes the place of %u. */
#define PG_PARTITIONS_OF                                                                           \
    "(SELECT pg_catalog.string_agg(relid::oid::text, ' ') FROM pg_catalog.pg_partition_tree(%u)"   \
    " WHERE pg_catalog.pg_relation_filenode(relid) IS NOT NULL)"

struct pg_partitions *pg_partitions_create(void);
void pg_partitions_destroy(struct pg_partitions *known);
/* Takes over those of the fingerprints, once the journal has stored them. */
void pg_partitions_set(struct pg_partitions *known, const struct pg_fingerprints *fingerprints);
/* For any thread. It fails with SCAN_BUSY unless all in `list`, that field's value, are known. */
MUST_CHECK struct error *pg_partitions_check(struct pg_partitions *known, Oid table,
                                             const char *list);
