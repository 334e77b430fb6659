#include "runtime/store/state.h"

#include "runtime/entry/module.h"
#include "runtime/loop/worker.h"
#include "runtime/store/disk.h"
#include "runtime/store/postgres.h"

static struct {
    struct store *store;
    struct worker *worker;
    struct job job;
    struct list waiting;
    struct list batch; /* the worker's, while `busy` */
    bool busy;
    bool closing;
} state;

struct error *state_migrate(struct store *store) {
    size_t count = 0;
    while (modules[count])
        count++;
    const char **folders = memory_alloc((count + 1) * sizeof *folders);
    for (size_t i = 0, found = 0; i < count; i++)
        if (modules[i]->migrations)
            folders[found++] = modules[i]->migrations;
    struct error *error = store_migrate(store, folders);
    free(folders);
    return error;
}

static void proceed(void);

static struct error *open_file(const char *path, struct store **store) {
    char *spare = text_format("%s-spare", path);
    disk_set_spare(spare);
    free(spare);
    return store_open(path, store);
}

struct error *state_open(const char *path) {
    struct store *store = remote_get() ? remote_open(NULL) : NULL;
    if (!store)
        TRY(open_file(path, &store));
    /* With a damaged index, a checkpoint that exists could seem to be missing, so the store is
     * verified first. */
    struct error *error = store_verify(store);
    if (!error)
        error = state_migrate(store);
    if (error) {
        store_close(store);
        return error;
    }
    state.store = store;
    state.worker = worker_create("state");
    proceed();
    return NULL;
}

/* Fails only if the whole transaction is lost, as SQLite may decide when the disk is full. */
static struct error *run_request(struct store *store, struct state_request *request) {
    TRY(store_run(store, "SAVEPOINT request", ""));
    request->error = request->run(request, store);
    if (request->error && !store_in_transaction(store))
        return error_copy(request->error);
    if (request->error)
        TRY(store_run(store, "ROLLBACK TO request", ""));
    return store_run(store, "RELEASE request", "");
}

static struct error *run_requests(struct store *store, void *batch) {
    LIST_EACH (link, (struct list *)batch) {
        TRY(run_request(store, CONTAINER_OF(link, struct state_request, link)));
    }
    return NULL;
}

static void run_batch(struct job *job) {
    (void)job;
    struct error *error = store_transact(state.store, run_requests, &state.batch);
    if (!error)
        return;
    LIST_EACH (link, &state.batch) {
        struct state_request *request = CONTAINER_OF(link, struct state_request, link);
        error_free(request->error);
        request->error = error_copy(error);
    }
    error_free(error);
}

static void finish_batch(struct job *job);

static void proceed(void) {
    if (state.busy || !state.store)
        return;
    if (!list_empty(&state.waiting)) {
        list_move(&state.batch, &state.waiting);
        state.busy = true;
        state.job = (struct job){.work = run_batch, .done = finish_batch};
        worker_submit(state.worker, &state.job);
    } else if (state.closing) {
        worker_destroy(state.worker);
        store_close(state.store);
        state.worker = NULL;
        state.store = NULL;
    }
}

static void finish_batch(struct job *job) {
    (void)job;
    for (struct list *link; (link = list_pop(&state.batch));) {
        struct state_request *request = CONTAINER_OF(link, struct state_request, link);
        request->done(request, request->error);
    }
    state.busy = false;
    proceed();
}

void state_submit(struct state_request *request) {
    request->error = NULL;
    list_append(&state.waiting, &request->link);
    proceed();
}

void state_close(void) {
    state.closing = true;
    for (struct list *link; !state.store && (link = list_pop(&state.waiting));) {
        struct state_request *request = CONTAINER_OF(link, struct state_request, link);
        request->done(request, error_new(ERROR_CANCELED, "the host is stopping"));
    }
    proceed();
}
