/* A relation describes rows: one version of a table, or the columns of a query's result. Its maker
 * adds the columns and then shares it; from then on it never changes, and any thread
 * may hold a reference. */
#pragma once

#include <stdatomic.h>

#include "data/value/column_type.h"
#include "runtime/base/error.h"
#include "runtime/json/writer.h"

struct column {
    char *name;            /* its allocation holds the next two as well */
    char *type;            /* the database's own name for it: `character varying(20)` */
    struct slice json_key; /* `"name":` */

    /* The maker sets these after relation_add_column; all start as zero. */
    /* It survives a rename, and differs for a column that was dropped and added again. It is 0
     * where that is not known, and the column is then matched by its name. */
    uint32_t id;
    struct column_type neutral;
    unsigned key;  /* its place in the primary key, from 1 */
    bool identity; /* old rows carry it */
    bool not_null;
    bool deferrable; /* it is in a key that rows may share until a statement or transaction ends */
    bool default_is_call; /* Postgres: its default is a function's result, as for `serial` */
    bool masked;
    bool is_array;
    uint32_t base_type; /* Postgres: the OID of the type under any domains and array */
    int32_t modifier;   /* Postgres: that type's modifier, or -1 */
};

struct relation {
    atomic_size_t references;
    uint64_t serial;   /* unique in this process: a key for caches */
    uint32_t id;       /* its number in a journal or snapshot */
    uint64_t table_id; /* as a column's `id`, for the table */
    char *schema;
    char *table;
    char *name; /* schema.table */
    struct column *columns;
    size_t column_count;
};

/* A query's result has empty names. */
struct relation *relation_create(const char *schema, const char *table);
/* The pointer holds until the next column is added. */
struct column *relation_add_column(struct relation *relation, const char *name, const char *type);
/* An equal relation that nothing shares yet. */
struct relation *relation_copy(const struct relation *relation);
/* The same under another name. */
struct relation *relation_copy_as(const struct relation *relation, const char *schema,
                                  const char *table);
struct relation *relation_retain(struct relation *relation);
/* Accepts NULL. */
void relation_release(struct relation *relation);

/* A column by its exact name, or NULL. */
const struct column *relation_column(const struct relation *relation, const char *name);
/* The column that is the same as `column`, which is from another version of the table; or NULL. */
const struct column *relation_twin(const struct relation *relation, const struct column *column);
bool column_same_type(const struct column *a, const struct column *b);
/* The column at `key_ordinal` in the primary key, from 1; NULL past the last. */
const struct column *relation_key(const struct relation *relation, unsigned key_ordinal);
/* Whether old rows carry the whole primary key. They may not under REPLICA IDENTITY USING INDEX. */
bool relation_identified_by_key(const struct relation *relation);
/* Whether `name` is its `schema.table` or its bare name, without regard to case. */
bool relation_matches(const struct relation *relation, const char *name);
/* Whether `table` is a whole word of its name, as `users` is of `_users_new`, `users2` and
 * `usersCopy`. */
bool relation_is_named_after(const struct relation *relation, const char *table);
/* Whether it starts with the columns of `earlier`, by name and type. */
bool relation_extends(const struct relation *relation, const struct relation *earlier);

/* A growing set of references. A zeroed one is empty. */
struct relations {
    struct relation **items;
    size_t count;
};

/* Takes a reference of its own. */
void relations_add(struct relations *relations, struct relation *relation);
void relations_add_all(struct relations *relations, const struct relations *more);
/* By exact names, or NULL. */
struct relation *relations_find(const struct relations *relations, const char *schema,
                                const char *table);
/* The one relation that a user's `name` means: an exact `schema.table` or bare name, or else a
 * match without regard to case. ERROR_NOT_FOUND when none fits, ERROR_INVALID when two do. */
MUST_CHECK struct error *relations_resolve(const struct relations *relations, const char *name,
                                           struct relation **relation);
void relations_free(struct relations *relations);

/* The stored form. Decoding gives NULL for malformed bytes. */
void relation_encode(const struct relation *relation, struct buffer *out);
/* The same without identities and engine-neutral types, which is all that 0.1.0 wrote and reads. */
void relation_encode_plain(const struct relation *relation, struct buffer *out);
struct relation *relation_decode(struct slice encoded);
