#include "consumers/feed/notify.h"

#include <sys/param.h>

#include "consumers/feed/webhook/send.h"
#include "runtime/log/log.h"
#include "runtime/loop/timer.h"

enum { ATTEMPTS = 5, FIRST_DELAY_MS = 1000, LONGEST_DELAY_MS = 60000 };

struct notice {
    struct feed_task task;
    struct feed *feed;
    struct buffer body;
    unsigned failures;
    struct http_call *call;
    struct timer *retry;
};

static void notice_end(struct feed_task *task) {
    struct notice *notice = CONTAINER_OF(task, struct notice, task);
    http_call_cancel(notice->call);
    timer_destroy(notice->retry);
    buffer_free(&notice->body);
    feed_task_end(notice->feed, task);
    free(notice);
}

static void on_answer(void *data, struct http_answer *answer, struct error *error) {
    struct notice *notice = data;
    notice->call = NULL;
    error = webhook_outcome(answer, error);
    if (error && ++notice->failures < ATTEMPTS) {
        const char *asked = error_detail(error, "retry_after_ms");
        timer_start(notice->retry,
                    asked ? MIN(strtoull(asked, NULL, 10), LONGEST_DELAY_MS)
                          : backoff_ms(FIRST_DELAY_MS, LONGEST_DELAY_MS, notice->failures));
    } else {
        if (error)
            log_error(notice->feed->entry->id, "gave up on notify: %s", error->message);
        notice_end(&notice->task);
    }
    error_free(error);
}

static void attempt(void *data) {
    struct notice *notice = data;
    struct error *error =
        webhook_send(notice->feed->allow_private, config_get(notice->feed->entry->config, "notify"),
                     buffer_slice(&notice->body), on_answer, notice, &notice->call);
    if (error)
        on_answer(notice, NULL, error);
}

static void write_notice(struct json_writer *json, const struct subscription *subscription) {
    struct subscription_info info = subscription_info(subscription);
    json_open(json, '{');
    json_text_field(json, "type",
                    info.state == SUBSCRIPTION_DEAD ? "subscription.dead" : "subscription.stale");
    json_text_field(json, "siteId", subscription_site(subscription));
    json_time_field(json, "occurredAt", clock_wall_us());
    json_text_field(json, "error", info.error);
    JSON_KEY(json, "subscription");
    json_open(json, '{');
    json_text_field(json, "id", info.options->id);
    json_text_field(json, "name", subscription_name(subscription));
    json_text_field(json, "status", subscription_state_name(info.state));
    json_close(json, '}');
    json_close(json, '}');
}

void notify_post(struct entry *from, struct subscription *subscription) {
    struct feed *feed = feed_of(from);
    if (!config_get(from->config, "notify") || feed->stopping)
        return;
    struct notice *notice = memory_alloc(sizeof *notice);
    notice->task.finish_early = notice_end;
    notice->feed = feed;
    notice->retry = timer_create_for(attempt, notice);
    write_notice(&(struct json_writer){.out = &notice->body}, subscription);
    feed_task_begin(feed, &notice->task);
    attempt(notice);
}
