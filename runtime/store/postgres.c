#include "runtime/store/postgres.h"

#include <inttypes.h>

#include "runtime/store/backend.h"
#include "runtime/store/dialect.h"

enum { TIMEOUT_MS = 30000 };

#define DEPOSED "MT001" /* raised in setup.sql */

struct remote_store {
    struct store base;
    struct link link;
    char *prefix;
    char *unlisted_id; /* of a journal, until a commit has put it in the list of journals */
    bool has_begun;
};

static const struct remote *remote;

void remote_set(const struct remote *given) {
    remote = given;
}

const struct remote *remote_get(void) {
    return remote;
}

static struct remote_store *remote_of(const struct store *store) {
    return CONTAINER_OF(store, struct remote_store, base);
}

static bool in_transaction(const struct store *store) {
    return remote_of(store)->has_begun && remote_of(store)->link.raw;
}

static void queue_for_term(struct remote_store *store, const char *sql) {
    struct store_row term = {3,
                             {store_integer(remote->term.store_id),
                              store_integer(remote->term.epoch),
                              store_integer(remote->term.server_start_us)}};
    link_queue(&store->link, sql, NULL, &term);
}

/* The lock lets the next leader end this session even between transactions. */
static struct error *connect_store(struct remote_store *store) {
    TRY(link_open(&store->link));
    if (!store->link.prepared_count)
        queue_for_term(store, "SELECT pg_advisory_lock_shared($1::integer, $2::integer)");
    return NULL;
}

static struct error *sync_store(struct remote_store *store, row_fn *each, void *data) {
    struct error *error = link_sync(&store->link, each, data);
    const char *state = error_detail(error, "store_sqlstate");
    if ((store->has_begun && error_has_code(error, LINK_LOST)) ||
        (state && strcmp(state, DEPOSED) == 0))
        remote->lost(error);
    return error;
}

static struct error *begin(struct store *base) {
    struct remote_store *store = remote_of(base);
    TRY(connect_store(store));
    store->has_begun = true;
    link_queue(&store->link, "BEGIN", NULL, NULL);
    queue_for_term(store, "SELECT moontail_state_fence($1, $2, $3)");
    if (store->unlisted_id)
        link_queue(&store->link,
                   "INSERT INTO moontail_state_journals VALUES ($1, $2) ON CONFLICT DO NOTHING",
                   NULL,
                   &(struct store_row){
                       2, {store_string(store->unlisted_id), store_string(store->prefix)}});
    return NULL;
}

static struct error *check_transaction(const struct store *store) {
    return in_transaction(store)
               ? NULL
               : error_new(ERROR_UNAVAILABLE, "%s lost its transaction", store->name);
}

static struct error *commit(struct store *base) {
    struct remote_store *store = remote_of(base);
    TRY(check_transaction(base));
    link_queue(&store->link, "COMMIT", NULL, NULL);
    TRY(sync_store(store, NULL, NULL));
    store->has_begun = false;
    free(store->unlisted_id);
    store->unlisted_id = NULL;
    return NULL;
}

static void end(struct store *base) {
    struct remote_store *store = remote_of(base);
    if (in_transaction(base))
        link_close(&store->link);
    store->has_begun = false;
}

static struct error *execute(struct store *base, row_fn *each, void *data, const char *sql,
                             const struct store_row *parameters) {
    struct remote_store *store = remote_of(base);
    if (!store->has_begun && !each) { /* Even a lone write checks the epoch. */
        struct error *error = begin(base);
        if (!error) {
            link_queue(&store->link, sql, store->prefix, parameters);
            error = commit(base);
        }
        end(base);
        return error;
    }
    TRY(store->has_begun ? check_transaction(base) : connect_store(store));
    link_queue(&store->link, sql, store->prefix, parameters);
    return each ? sync_store(store, each, data) : NULL;
}

static struct error *run_script(struct store *base, const char *sql) {
    struct remote_store *store = remote_of(base);
    TRY(check_transaction(base));
    char *translated = dialect_translate(sql, store->prefix);
    link_queue_script(&store->link, translated);
    free(translated);
    return NULL;
}

static void close_store(struct store *base) {
    struct remote_store *store = remote_of(base);
    link_close(&store->link);
    free(store->prefix);
    free(store->unlisted_id);
}

static const struct store_backend backend = {
    .is_remote = true,
    .damage_advice = "restore its database from a backup",
    .execute = execute,
    .script = run_script,
    .begin = begin,
    .commit = commit,
    .end = end,
    .in_transaction = in_transaction,
    .close = close_store,
};

struct store *remote_open(const char *source_id) {
    struct remote_store *store = memory_alloc(sizeof *store);
    *store = (struct remote_store){
        .base = {&backend, source_id ? text_format("the journal of %s at state_url", source_id)
                                     : text_copy("the state store at state_url")},
        .link = {.url = remote->url, .timeout_ms = TIMEOUT_MS},
        .prefix = source_id ? text_format(REMOTE_PREFIX "%016" PRIx64 "_",
                                          slice_hash(slice_of(source_id)))
                            : text_copy(REMOTE_PREFIX),
        .unlisted_id = text_copy(source_id),
    };
    return &store->base;
}
