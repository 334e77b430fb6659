#include "consumers/feed/feed.h"

#include "consumers/feed/subscriber.h"
#include "consumers/feed/webhook_store.h"
#include "consumers/shape/rules.h"
#include "consumers/subscription/operate.h"
#include "runtime/entry/check.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

enum { WATCH_MS = 10000 };

struct feed *feed_of(const struct entry *entry) {
    return entry && entry->kind == &feed_kind ? entry->instance : NULL;
}

char *feed_new_id(const char *prefix) {
    struct buffer id = {0};
    buffer_printf(&id, "%s_", prefix);
    buffer_put_random_hex(&id, 12);
    return buffer_take(&id);
}

void feed_task_begin(struct feed *feed, struct feed_task *task) {
    list_append(&feed->tasks, &task->link);
}

/* Requests end first, so that none finds its subscription closed by the stop. */
void feed_task_end(struct feed *feed, struct feed_task *task) {
    list_remove(&task->link);
    if (!feed->stopping || !list_empty(&feed->tasks))
        return;
    if (list_empty(&feed->subscribers))
        entry_stopped(feed->entry);
    else
        subscribers_close(feed);
}

static struct error *verify_tables(struct feed *feed) {
    const struct relations *tables = source_tables(feed->source);
    uint64_t identity = 1;
    for (size_t i = 0; i < tables->count; i++)
        identity = identity * 1000003 + tables->items[i]->serial + 1;
    if (identity == feed->verified)
        return NULL;
    error_free(feed->flaw);
    feed->flaw = NULL;
    feed->verified = 0;
    TRY(collections_verify(&feed->envelopes.collections, tables,
                           source_traits(feed->source)->before_images, &feed->flaw));
    if (feed->flaw)
        log_error(feed->entry->id, "%s", feed->flaw->message);
    feed->verified = identity;
    return NULL;
}

static struct error *check_servable(struct feed *feed) {
    TRY(source_check_open(feed->source));
    return verify_tables(feed);
}

bool feed_ready(struct feed *feed) {
    if (feed->stopping || feed->entry->state != ENTRY_RUNNING)
        return false;
    struct error *error = check_servable(feed);
    if (error)
        entry_failed(feed->entry, error);
    return !error;
}

bool feed_faulted(struct feed *feed) {
    return !feed_ready(feed) && feed->entry->error;
}

static void on_watch(void *data) {
    feed_ready(data);
}

/* Its subscriptions wait while it is faulted. */
static void begin_serving(struct feed *feed) {
    entry_running(feed->entry);
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        if (subscription_info(each).options->from == feed->entry &&
            subscription_info(each).gets_batches)
            subscription_dispatch(each);
}

static void on_loaded(void *data, struct error *error) {
    struct feed *feed = data;
    feed->loaded = !error;
    if (feed->stopping)
        error_free(error);
    else if (error)
        entry_failed(feed->entry, error);
    else
        begin_serving(feed);
    feed_task_end(feed, &feed->loading);
}

static void on_webhooks_loaded(void *data, struct error *error) {
    if (error)
        on_loaded(data, error);
    else
        subscribers_load(data, on_loaded);
}

void feed_start(struct entry *entry) {
    struct feed *feed = entry->instance;
    struct error *error = check_servable(feed);
    if (!feed->watch) {
        feed->watch = timer_create_for(on_watch, feed);
        timer_repeat(feed->watch, WATCH_MS);
    }
    if (error) {
        entry_failed(entry, error);
    } else if (feed->loaded) {
        begin_serving(feed);
    } else {
        feed_task_begin(feed, &feed->loading);
        webhooks_load(feed, on_webhooks_loaded, feed);
    }
}

void feed_stop(struct entry *entry) {
    struct feed *feed = entry->instance;
    struct feed_task stopping = {0};
    feed->stopping = true;
    timer_destroy(feed->watch);
    feed_task_begin(feed, &stopping);
    LIST_EACH (link, &feed->tasks) {
        struct feed_task *task = CONTAINER_OF(link, struct feed_task, link);
        if (task->finish_early)
            task->finish_early(task);
    }
    feed_task_end(feed, &stopping);
}

/* The source's own check has found its tables. */
void feed_check(struct entry *entry, struct check *check) {
    struct feed *feed = entry->instance;
    struct error *error = verify_tables(feed);
    check_problem(check, error ? error : error_copy(feed->flaw));
    check_problem(check, rules_check(config_get(entry->config, "tables"),
                                     source_tables(feed->source), NULL, NULL));
}
