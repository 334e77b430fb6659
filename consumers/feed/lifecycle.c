#include "consumers/feed/lifecycle.h"

#include "consumers/feed/subscriber.h"
#include "consumers/feed/webhook_store.h"
#include "consumers/subscription/operate.h"
#include "runtime/loop/timer.h"

enum { WATCH_MS = 10000 };

static void on_watch(void *data) {
    feed_ready(data);
}

/* The feed's subscriptions get no batches while it is faulted, so they are dispatched again once it
 * runs. */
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
    struct error *error = feed_check_servable(feed);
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

/* Called when a stopping feed has no task left. Subscribers are closed only after the requests have
 * ended, so that no request finds its subscription closed. Closing them is a task too, so this is
 * called a second time, and then reports the stop. */
static void go_on_stopping(struct feed *feed) {
    if (list_empty(&feed->subscribers))
        entry_stopped(feed->entry);
    else
        subscribers_close(feed);
}

void feed_stop(struct entry *entry) {
    struct feed *feed = entry->instance;
    struct feed_task stopping = {0};
    feed->stopping = true;
    feed->on_drained = go_on_stopping;
    timer_destroy(feed->watch);
    feed_task_begin(feed, &stopping);
    LIST_EACH (link, &feed->tasks) {
        struct feed_task *task = CONTAINER_OF(link, struct feed_task, link);
        if (task->finish_early)
            task->finish_early(task);
    }
    feed_task_end(feed, &stopping);
}
