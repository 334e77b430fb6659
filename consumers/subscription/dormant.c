/* The subscriptions that are stored and not open. */
#include "consumers/subscription/engine.h"
#include "runtime/store/state.h"

static struct records dormant;

struct request {
    struct state_request request;
    char *name; /* an owner to list, or an id to delete */
    struct records records;
    struct history history;
    void (*each)(void *data, const char *id, const char *settings);
    subscription_done_fn *done;
    void *data;
};

static void submit(struct request filled) {
    struct request *request = memory_alloc(sizeof *request);
    *request = filled;
    state_submit(&request->request);
}

static void finish(struct request *request, struct error *error) {
    request->done(request->data, error);
    records_free(&request->records);
    history_free(&request->history);
    free(request->name);
    free(request);
}

static struct error *load(struct state_request *state, struct store *store) {
    struct request *request = CONTAINER_OF(state, struct request, request);
    return records_load(store, NULL, request->name, &request->records);
}

static void on_listed(struct state_request *state, struct error *error) {
    struct request *request = CONTAINER_OF(state, struct request, request);
    for (size_t i = 0; !error && i < request->records.count; i++) {
        const struct record *record = &request->records.items[i];
        if (record->settings)
            request->each(request->data, record->id, record->settings);
    }
    finish(request, error);
}

void subscription_list_stored(const char *owner,
                              void (*each)(void *data, const char *id, const char *settings),
                              subscription_done_fn *done, void *data) {
    submit((struct request){.request = {.run = load, .done = on_listed},
                            .name = text_copy(owner),
                            .each = each,
                            .done = done,
                            .data = data});
}

static void on_loaded(struct state_request *state, struct error *error) {
    struct request *request = CONTAINER_OF(state, struct request, request);
    for (size_t i = 0; !error && i < request->records.count; i++)
        if (!subscription_find(request->records.items[i].id))
            dormant_add(&request->records.items[i]);
    finish(request, error);
}

void dormant_load(subscription_done_fn *done, void *data) {
    submit(
        (struct request){.request = {.run = load, .done = on_loaded}, .done = done, .data = data});
}

void dormant_add(struct record *record) {
    dormant_forget(record->id);
    dormant.items = memory_resize(dormant.items, dormant.count + 1, sizeof *dormant.items);
    dormant.items[dormant.count++] = *record;
    *record = (struct record){0};
}

const struct record *dormant_find(const char *id) {
    for (size_t i = 0; i < dormant.count; i++)
        if (strcmp(dormant.items[i].id, id) == 0)
            return &dormant.items[i];
    return NULL;
}

void dormant_forget(const char *id) {
    const struct record *found = dormant_find(id);
    if (!found)
        return;
    size_t index = (size_t)(found - dormant.items);
    record_free(&dormant.items[index]);
    dormant.count--;
    memmove(&dormant.items[index], found + 1, (dormant.count - index) * sizeof *found);
}

const struct records *dormant_records(void) {
    return &dormant;
}

static struct error *remove_stored(struct state_request *state, struct store *store) {
    struct request *request = CONTAINER_OF(state, struct request, request);
    TRY(history_store(store, request->name, &request->history));
    return record_remove(store, request->name);
}

static void on_removed(struct state_request *state, struct error *error) {
    struct request *request = CONTAINER_OF(state, struct request, request);
    if (!error)
        dormant_forget(request->name);
    finish(request, error);
}

void dormant_delete(const char *id, const char *actor, subscription_done_fn *done, void *data) {
    struct request request = {.request = {.run = remove_stored, .done = on_removed},
                              .name = text_copy(id),
                              .done = done,
                              .data = data};
    struct audit audit = {.subscription = id, .action = "delete", .actor = actor};
    history_add_audit(&request.history, &audit, DEFAULT_RETENTION_US);
    submit(request);
}

void dormant_free(void) {
    records_free(&dormant);
}
