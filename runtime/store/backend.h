/* What a back end implements, for the files of this folder. Its own struct begins with a store. */
#pragma once

#include "runtime/store/store.h"

struct store_backend {
    bool is_remote;
    const char *damage_advice;
    struct error *(*execute)(struct store *store, row_fn *each, void *data, const char *sql,
                             const struct store_row *parameters);
    struct error *(*script)(struct store *store, const char *sql);
    struct error *(*begin)(struct store *store);
    struct error *(*commit)(struct store *store);
    /* Follows each begin, whatever became of the transaction, and undoes one that is open. */
    void (*end)(struct store *store);
    bool (*in_transaction)(const struct store *store);
    /* Frees what the back end has added to the store. */
    void (*close)(struct store *store);
};

struct store {
    const struct store_backend *backend;
    char *name; /* what messages call it */
};
