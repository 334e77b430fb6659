#include "consumers/feed/feed.h"

#include "consumers/shape/rules.h"
#include "runtime/entry/check.h"
#include "runtime/log/log.h"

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

void feed_task_end(struct feed *feed, struct feed_task *task) {
    list_remove(&task->link);
    if (feed->on_drained && list_empty(&feed->tasks))
        feed->on_drained(feed);
}

static struct error *verify_tables(struct feed *feed) {
    const struct relations *tables = source_tables(feed->source);
    uint64_t identity = 1;
    for (size_t i = 0; i < tables->count; i++)
        identity = identity * 1000003 + tables->items[i]->serial + 1;
    if (identity == feed->verified)
        return NULL;
    error_free(feed->problem);
    feed->problem = NULL;
    feed->verified = 0;
    TRY(collections_verify(&feed->envelopes.collections, tables,
                           source_traits(feed->source)->before_images, &feed->problem));
    if (feed->problem)
        log_error(feed->entry->id, "%s", feed->problem->message);
    feed->verified = identity;
    return NULL;
}

struct error *feed_check_servable(struct feed *feed) {
    TRY(source_check_open(feed->source));
    return verify_tables(feed);
}

bool feed_ready(struct feed *feed) {
    if (feed->stopping || feed->entry->state != ENTRY_RUNNING)
        return false;
    struct error *error = feed_check_servable(feed);
    if (error)
        entry_failed(feed->entry, error);
    return !error;
}

bool feed_faulted(struct feed *feed) {
    return !feed_ready(feed) && feed->entry->error;
}

/* `moontail check` has checked the source first, so source_tables has its tables by now. */
void feed_check(struct entry *entry, struct check *check) {
    struct feed *feed = entry->instance;
    struct error *error = verify_tables(feed);
    check_problem(check, error ? error : error_copy(feed->problem));
    check_problem(check, rules_check(config_get(entry->config, "tables"),
                                     source_tables(feed->source), NULL, NULL));
}
