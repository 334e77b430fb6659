/* Requests that share the state store's transaction do not share their failures. */
#undef NDEBUG
#include <assert.h>
#include <unistd.h>

#include "runtime/loop/loop.h"
#include "runtime/store/state.h"

enum outcome { SUCCEEDS, FAILS, LOSES_TRANSACTION };

struct insert {
    struct state_request request;
    int64_t value;
    enum outcome outcome;
    bool failed;
};

/* The first goes alone, and the rest of its wave wait for it together. */
static struct insert first_wave[] = {
    {.value = 1}, {.value = 2}, {.value = 4, .outcome = FAILS}, {.value = 8}};
static struct insert second_wave[] = {
    {.value = 16}, {.value = 32, .outcome = LOSES_TRANSACTION}, {.value = 64}};
static int64_t last_done;

static struct error *run_insert(struct state_request *request, struct store *store) {
    const struct insert *insert = CONTAINER_OF(request, struct insert, request);
    TRY(store_run(store, "CREATE TABLE IF NOT EXISTS numbers (value)", ""));
    TRY(store_run(store, "INSERT INTO numbers VALUES (?)", "i", insert->value));
    if (insert->outcome == LOSES_TRANSACTION)
        TRY(store_run(store, "ROLLBACK", ""));
    return insert->outcome == SUCCEEDS ? NULL : error_new(ERROR_INVALID, "refused");
}

static void submit(struct insert *inserts, size_t count);

static void on_done(struct state_request *request, struct error *error) {
    struct insert *insert = CONTAINER_OF(request, struct insert, request);
    assert(insert->value > last_done);
    last_done = insert->value;
    insert->failed = error != NULL;
    error_free(error);
    if (insert->value == 8)
        submit(second_wave, COUNT_OF(second_wave));
}

static void submit(struct insert *inserts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        inserts[i].request = (struct state_request){.run = run_insert, .done = on_done};
        state_submit(&inserts[i].request);
    }
}

static int64_t stored_sum(const char *path) {
    struct store *store = NULL;
    int64_t sum = 0;
    struct error *error = store_open(path, &store);
    if (!error)
        error = store_each(store, row_read_integers, &sum, "SELECT sum(value) FROM numbers", "");
    assert(!error);
    store_close(store);
    return sum;
}

int main(void) {
    char path[] = "/tmp/moontail-state-test-XXXXXX";
    close(mkstemp(path));
    loop_init();
    struct error *error = state_open(path);
    assert(!error);
    submit(first_wave, COUNT_OF(first_wave));
    state_close();
    bool stopped_cleanly = loop_run();
    int64_t sum = stored_sum(path);
    unlink(path);

    assert(stopped_cleanly && last_done == 64 && sum == 1 + 2 + 8);
    for (size_t i = 0; i < COUNT_OF(first_wave); i++)
        assert(first_wave[i].failed == (first_wave[i].outcome == FAILS));
    for (size_t i = 0; i < COUNT_OF(second_wave); i++)
        assert(second_wave[i].failed);
    return 0;
}
