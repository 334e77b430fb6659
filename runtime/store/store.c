#include "runtime/store/backend.h"

struct error store_enough;

struct error *store_damaged(const struct store *store, const char *cause) {
    struct error *error = error_new(ERROR_INTERNAL, "%s is damaged (%s) and was left as it is; %s",
                                    store->name, cause, store->backend->damage_advice);
    return error_with_code(error, "DAMAGED");
}

void store_close(struct store *store) {
    if (!store)
        return;
    store->backend->close(store);
    free(store->name);
    free(store);
}

bool store_is_remote(const struct store *store) {
    return store->backend->is_remote;
}

bool store_in_transaction(const struct store *store) {
    return store->backend->in_transaction(store);
}

struct error *store_script(struct store *store, const char *sql) {
    return store->backend->script(store, sql);
}

struct error *store_execute(struct store *store, row_fn *each, void *data, const char *sql,
                            const struct store_row *parameters) {
    struct error *error = store->backend->execute(store, each, data, sql, parameters);
    return error == &store_enough ? NULL : error;
}

static struct error *execute(struct store *store, row_fn *each, void *data, const char *sql,
                             const char *types, va_list values) {
    struct store_row parameters;
    for (parameters.count = 0; *types; types++) {
        struct store_value *value = &parameters.values[parameters.count++];
        if (*types == 'i')
            *value = store_integer(va_arg(values, int64_t));
        else if (*types == 't')
            *value = store_string(va_arg(values, const char *));
        else
            *value = (struct store_value){STORE_BLOB, .bytes = va_arg(values, struct slice)};
    }
    return store_execute(store, each, data, sql, &parameters);
}

struct error *store_run(struct store *store, const char *sql, const char *types, ...) {
    va_list values;
    va_start(values, types);
    struct error *error = execute(store, NULL, NULL, sql, types, values);
    va_end(values);
    return error;
}

struct error *store_each(struct store *store, row_fn *each, void *data, const char *sql,
                         const char *types, ...) {
    va_list values;
    va_start(values, types);
    struct error *error = execute(store, each, data, sql, types, values);
    va_end(values);
    return error;
}

struct error *row_read_integers(const struct store_row *row, void *data) {
    int64_t *integers = data;
    for (int i = 0; i < row->count; i++)
        integers[i] = row_integer(row, i);
    return NULL;
}

static struct error *judge_pages(const struct store_row *row, void *store) {
    bool is_sound = slice_equal(row_bytes(row, 0), slice_of("ok"));
    return is_sound ? NULL : store_damaged(store, "its pages fail SQLite's integrity check");
}

struct error *store_verify(struct store *store) {
    return store_is_remote(store)
               ? NULL
               : store_each(store, judge_pages, store, "PRAGMA integrity_check(1)", "");
}

struct error *store_transact(struct store *store, struct error *(*body)(struct store *, void *),
                             void *data) {
    struct error *error = store->backend->begin(store);
    if (!error)
        error = body(store, data);
    if (!error)
        error = store->backend->commit(store);
    store->backend->end(store);
    return error;
}
