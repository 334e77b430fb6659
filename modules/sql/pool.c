#include "modules/sql/pool.h"

#include "runtime/loop/worker.h"
#include "runtime/script/task.h"

enum action { ACTION_NONE, ACTION_CALL, ACTION_ROLLBACK, ACTION_DISCONNECT };

struct connection {
    struct pool *pool;
    struct worker *worker; /* NULL until it is first used */
    struct interrupt interrupt;
    void *session;
    int64_t session_id;
    struct checkout *checkout;
    bool connected;
    bool in_transaction;

    struct job job;
    enum action action; /* what the thread is doing */
    struct sql_call *call;
    bool left_transaction_open; /* the thread's answer */
};

struct checkout {
    struct pool *pool;
    struct task *task;
    struct task_cleanup cleanup;
    struct connection *connection;
    struct list link;  /* in the queue, until it has a connection */
    struct list calls; /* those not yet started */
    bool is_explicit;  /* made by pool_begin */
    bool has_holder;   /* until checkout_release */
    bool has_ended;
    struct error *reason; /* why it ended, unless it simply finished */
};

struct pool {
    const struct sql_engine *engine;
    void *self;
    struct pool_limits limits;
    struct list queue;
    bool closing;
    void (*closed)(void *data);
    void *closed_data;
    struct connection connections[];
};

#define EACH_CONNECTION(each, pool)                                                                \
    for (struct connection * (each) = (struct connection *)(pool)->connections;                    \
         (each) < (pool)->connections + (pool)->limits.open; (each)++)

static void advance(struct connection *connection);

static struct error *ended_error(const struct checkout *checkout) {
    if (checkout->reason)
        return error_copy(checkout->reason);
    return error_with_code(error_new(ERROR_INVALID, "the transaction has ended"),
                           "TRANSACTION_ENDED");
}

static void call_finish(struct sql_call *call) {
    call->checkout = NULL;
    if (call->done)
        call->done(call);
    else
        sql_call_free(call);
}

static void checkout_collect(struct checkout *checkout) {
    if (checkout->has_holder || checkout->connection)
        return;
    error_free(checkout->reason);
    free(checkout);
}

/* Takes `reason`. The checkout may be gone when this returns. */
static void checkout_end(struct checkout *checkout, struct error *reason) {
    if (checkout->has_ended)
        error_free(reason);
    else
        checkout->reason = reason;
    checkout->has_ended = true;
    checkout->task = NULL;
    list_remove(&checkout->cleanup.link);
    list_remove(&checkout->link);
    for (struct list *link; (link = list_pop(&checkout->calls));) {
        struct sql_call *call = CONTAINER_OF(link, struct sql_call, link);
        call->error = ended_error(checkout);
        call_finish(call);
    }
    struct connection *connection = checkout->connection;
    if (!connection)
        checkout_collect(checkout);
    else if (connection->action == ACTION_CALL)
        interrupt_raise(&connection->interrupt);
    else
        advance(connection);
}

static void on_task_end(struct task_cleanup *cleanup) {
    checkout_end(CONTAINER_OF(cleanup, struct checkout, cleanup),
                 error_new(ERROR_CANCELED, "the transaction was rolled back when its task ended"));
}

static void do_action(struct job *job) {
    struct connection *connection = CONTAINER_OF(job, struct connection, job);
    const struct sql_engine *engine = connection->pool->engine;
    struct sql_call *call = connection->call;
    if (connection->action == ACTION_DISCONNECT)
        engine->disconnect(connection->session);
    if (call)
        call->error = engine->run(connection->session, &call->request, &call->result);
    if (connection->action == ACTION_ROLLBACK || (call && call->is_last))
        engine->rollback(connection->session);
    connection->left_transaction_open = engine->in_transaction(connection->session);
}

static void on_action_done(struct job *job) {
    struct connection *connection = CONTAINER_OF(job, struct connection, job);
    struct sql_call *call = connection->call;
    connection->in_transaction = connection->left_transaction_open;
    connection->connected = connection->action != ACTION_DISCONNECT;
    connection->action = ACTION_NONE;
    connection->call = NULL;
    if (!call) {
        advance(connection);
        return;
    }
    struct checkout *checkout = connection->checkout;
    connection->session_id = call->result.session_id;
    if (call->error && checkout->reason) {
        error_free(call->error);
        call->error = error_copy(checkout->reason);
    }
    if (checkout->is_explicit && !connection->in_transaction)
        checkout_end(checkout,
                     error_wrap(error_copy(call->error), "the transaction was rolled back"));
    else
        advance(connection);
    call_finish(call);
}

static void start_action(struct connection *connection, enum action action) {
    if (interrupt_raised(&connection->interrupt))
        interrupt_clear(&connection->interrupt);
    connection->action = action;
    worker_submit(connection->worker, &connection->job);
}

static void start_call(struct connection *connection, struct sql_call *call) {
    struct sql_request *request = &call->request;
    const struct task *task = connection->checkout->task;
    EACH_CONNECTION (other, connection->pool) {
        if (other == connection || !task || !other->checkout || other->checkout->task != task)
            continue;
        request->stalled_sessions =
            memory_resize(request->stalled_sessions, request->stalled_count + 1, sizeof(int64_t));
        request->stalled_sessions[request->stalled_count++] = other->session_id;
    }
    connection->call = call;
    start_action(connection, ACTION_CALL);
}

static void give_back(struct connection *connection) {
    struct checkout *checkout = connection->checkout;
    connection->checkout = NULL;
    checkout->connection = NULL;
    checkout->has_ended = true;
    list_remove(&checkout->cleanup.link);
    checkout_collect(checkout);
}

static void grant(struct connection *connection, struct checkout *checkout) {
    connection->checkout = checkout;
    checkout->connection = connection;
}

static void report_if_closed(struct pool *pool) {
    EACH_CONNECTION (connection, pool) {
        if (connection->connected || connection->action != ACTION_NONE || connection->checkout)
            return;
    }
    void (*closed)(void *data) = pool->closed;
    pool->closed = NULL;
    if (closed)
        closed(pool->closed_data);
}

/* Gives the connection's thread its next action, if it is free and there is one. */
static void advance(struct connection *connection) {
    struct pool *pool = connection->pool;
    while (connection->action == ACTION_NONE) {
        struct checkout *checkout = connection->checkout;
        if (checkout && !list_empty(&checkout->calls)) {
            start_call(connection, CONTAINER_OF(list_pop(&checkout->calls), struct sql_call, link));
        } else if (checkout && !connection->in_transaction) {
            give_back(connection);
        } else if (checkout && checkout->has_ended) {
            start_action(connection, pool->closing ? ACTION_DISCONNECT : ACTION_ROLLBACK);
        } else if (!checkout && !list_empty(&pool->queue)) {
            grant(connection, CONTAINER_OF(list_pop(&pool->queue), struct checkout, link));
        } else if (!checkout && connection->connected &&
                   (pool->closing || connection >= pool->connections + pool->limits.idle)) {
            start_action(connection, ACTION_DISCONNECT);
        } else {
            if (pool->closing)
                report_if_closed(pool);
            return;
        }
    }
}

static struct error *connection_prepare(struct connection *connection) {
    if (connection->worker)
        return NULL;
    struct pool *pool = connection->pool;
    TRY(interrupt_init(&connection->interrupt));
    connection->worker = worker_create("sql");
    connection->session = pool->engine->session_create(pool->self, &connection->interrupt);
    connection->job = (struct job){.work = do_action, .done = on_action_done};
    return NULL;
}

static bool is_queued(struct pool *pool, const struct task *task) {
    LIST_EACH (link, &pool->queue) {
        if (CONTAINER_OF(link, struct checkout, link)->task == task)
            return true;
    }
    return false;
}

/* With every connection taken: whether each is held by a task that would be waiting for another. */
static bool would_deadlock(struct pool *pool, const struct task *task) {
    EACH_CONNECTION (connection, pool) {
        const struct task *holder = connection->checkout->task;
        if (!holder || connection->action != ACTION_NONE)
            return false;
        if (holder != task && !is_queued(pool, holder))
            return false;
    }
    return true;
}

/* Sets `*found` to a connection that nobody holds, or to NULL if the task has to queue. */
static struct error *find_free(struct pool *pool, struct task *task, struct connection **found) {
    EACH_CONNECTION (connection, pool) {
        if (!connection->checkout) {
            *found = connection;
            return connection_prepare(connection);
        }
    }
    *found = NULL;
    if (!would_deadlock(pool, task))
        return NULL;
    return error_with_code(
        error_new(ERROR_CONFLICT, "this would wait for ever for a connection, which the task's own "
                                  "open transaction holds; run it on that transaction, or end it"),
        "DEADLOCK");
}

static struct error *checkout_create(struct pool *pool, struct task *task,
                                     struct checkout **created) {
    struct connection *connection;
    TRY(find_free(pool, task, &connection));
    struct checkout *checkout = *created = memory_alloc(sizeof *checkout);
    checkout->pool = pool;
    checkout->task = task;
    checkout->cleanup.run = on_task_end;
    if (task)
        task_on_end(task, &checkout->cleanup);
    if (connection)
        grant(connection, checkout);
    else
        list_append(&pool->queue, &checkout->link);
    return NULL;
}

struct error *checkout_submit(struct checkout *checkout, struct sql_call *call) {
    if (checkout->has_ended)
        return ended_error(checkout);
    call->checkout = checkout;
    list_append(&checkout->calls, &call->link);
    if (checkout->connection)
        advance(checkout->connection);
    return NULL;
}

struct error *pool_submit(struct pool *pool, struct task *task, struct sql_call *call) {
    struct checkout *checkout;
    EACH_CONNECTION (connection, pool) {
        checkout = connection->checkout;
        if (task && checkout && checkout->task == task && !checkout->is_explicit)
            return checkout_submit(checkout, call);
    }
    TRY(checkout_create(pool, task, &checkout));
    return checkout_submit(checkout, call);
}

struct error *pool_begin(struct pool *pool, struct task *task, struct sql_call *call,
                         struct checkout **checkout) {
    TRY(checkout_create(pool, task, checkout));
    (*checkout)->is_explicit = (*checkout)->has_holder = true;
    return checkout_submit(*checkout, call);
}

bool checkout_has_ended(const struct checkout *checkout) {
    return checkout->has_ended;
}

void checkout_release(struct checkout *checkout) {
    if (!checkout)
        return;
    checkout->has_holder = false;
    checkout_end(checkout, NULL);
}

void sql_call_free(struct sql_call *call) {
    if (!call)
        return;
    if (call->checkout) {
        call->done = NULL;
        checkout_end(call->checkout,
                     error_new(ERROR_CANCELED, "the transaction was rolled back when one "
                                               "of its statements was canceled"));
        return;
    }
    sql_request_free(&call->request);
    sql_result_free(&call->result);
    error_free(call->error);
    free(call);
}

struct pool *pool_create(const struct sql_engine *engine, void *self, struct pool_limits limits) {
    struct pool *pool = memory_alloc(sizeof *pool + limits.open * sizeof(struct connection));
    pool->engine = engine;
    pool->self = self;
    pool->limits = limits;
    EACH_CONNECTION (connection, pool) {
        connection->pool = pool;
    }
    return pool;
}

void pool_close(struct pool *pool, const struct error *reason, void (*closed)(void *data),
                void *data) {
    pool->closing = true;
    LIST_EACH (link, &pool->queue) {
        checkout_end(CONTAINER_OF(link, struct checkout, link), error_copy(reason));
    }
    EACH_CONNECTION (connection, pool) {
        if (connection->checkout)
            checkout_end(connection->checkout, error_copy(reason));
        else
            advance(connection);
    }
    pool->closed = closed;
    pool->closed_data = data;
    report_if_closed(pool);
}

void pool_destroy(struct pool *pool) {
    EACH_CONNECTION (connection, pool) {
        if (!connection->worker)
            continue;
        worker_destroy(connection->worker);
        pool->engine->session_destroy(connection->session);
        interrupt_free(&connection->interrupt);
    }
    free(pool);
}

void pool_write_status(const struct pool *pool, struct json_writer *json) {
    int64_t in_use = 0;
    int64_t waiting = 0;
    EACH_CONNECTION (connection, pool) {
        in_use += connection->checkout != NULL;
    }
    LIST_EACH (link, &pool->queue) {
        waiting++;
    }
    JSON_KEY(json, "connections");
    json_open(json, '{');
    json_integer_field(json, "max", (int64_t)pool->limits.open);
    json_integer_field(json, "in_use", in_use);
    json_integer_field(json, "waiting", waiting);
    json_close(json, '}');
}
