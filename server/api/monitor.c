#include "server/api/monitor.h"

#include "consumers/feed/subscriber.h"
#include "pipeline/source/retention.h"
#include "runtime/entry/host.h"
#include "runtime/host/election.h"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

static bool withholds_changes(struct feed *feed) {
    return feed && feed_ready(feed) && feed->problem;
}

/* Checks the sources, and the entries that read from one. A sink that cannot start has no
 * subscription, so only its entry shows the failure. An entry keeps its error while it restarts, so
 * the answer does not flap between attempts. */
static bool entries_healthy(void) {
    const struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++)
        if (withholds_changes(feed_of(entry)) ||
            ((source_of(entry) || config_get(entry->config, "from")) && entry->error))
            return false;
    return true;
}

/* Whether the subscriber belongs to one of several sites that share a source. One site's dead
 * letters or need of a backfill must not make /healthz fail for all of them. */
static bool belongs_to_tenant(const struct subscriber *subscriber) {
    const struct entry *entry;
    const char *site = subscriber->filter.site;
    for (size_t i = 0; strcmp(site, ALL_SITES) != 0 && (entry = host_entry_at(i)); i++) {
        const struct feed *feed = feed_of(entry);
        if (feed && feed->source == subscriber->feed->source && strcmp(feed->site, site) != 0)
            return true;
    }
    return false;
}

static bool subscriptions_healthy(void) {
    for (struct subscription *each = NULL; (each = subscription_next(each));) {
        struct subscription_info info = subscription_info(each);
        const struct subscriber *subscriber = subscriber_of(each);
        bool is_idle = info.state == SUBSCRIPTION_PAUSED && !info.needs_backfill;
        if (subscriber
                ? (info.needs_backfill || info.dead_letters) && !belongs_to_tenant(subscriber)
                : !is_idle && !info.is_healthy)
            return false;
    }
    return true;
}

bool monitor_is_healthy(void) {
    return !election_is_failing() && entries_healthy() && subscriptions_healthy();
}

static void put_family(struct buffer *out, const char *name, const char *help) {
    buffer_printf(out, "# HELP moontail_%s %s\n# TYPE moontail_%s %s\n", name, help, name,
                  strstr(name, "_total") ? "counter" : "gauge");
}

/* `labels` are names and values in turn, and end with NULL. */
static void put_sample(struct buffer *out, const char *name, const char *const *labels,
                       double value) {
    buffer_printf(out, "moontail_%s", name);
    for (size_t i = 0; labels[i]; i += 2) {
        buffer_printf(out, "%c%s=\"", i ? ',' : '{', labels[i]);
        for (const char *at = labels[i + 1]; *at; at++) {
            if (strchr("\\\"\n", *at))
                buffer_put_byte(out, '\\');
            buffer_put_byte(out, *at == '\n' ? 'n' : *at);
        }
        buffer_put_byte(out, '"');
    }
    buffer_printf(out, "} %.15g\n", value);
}

struct family {
    const char *name;
    const char *help;
};

static void put_entries(struct buffer *out) {
    const struct entry *entry;
    put_family(out, "entry_running", "Whether the entry of the manifest is running.");
    for (size_t i = 0; (entry = host_entry_at(i)); i++)
        put_sample(out, "entry_running", NAMES("entry", entry->id, "kind", entry->kind->name),
                   entry->state == ENTRY_RUNNING);
}

static const struct family SOURCE_FAMILIES[] = {
    {"source_events_total", "Events that the source has captured."},
    {"source_last_event_timestamp_seconds", "When the newest event was committed."},
    {"source_lag_bytes", "The database's log that is yet to be captured."},
    {"source_wal_held_bytes", "The log that the database keeps for the source."},
    {"source_journal_bytes", "The size of the journal."},
    {"source_journal_limit_bytes", "The size past which consumed events go early."},
};

static double source_value(struct source *source, size_t family) {
    struct source_backlog backlog = source_backlog(source);
    const double values[COUNT_OF(SOURCE_FAMILIES)] = {
        (double)sequence_distance(0, source_head(source)),
        (double)source_head_time(source) / 1e6,
        (double)backlog.unread_bytes,
        (double)backlog.held_bytes,
        (double)backlog.journal_bytes,
        (double)retention_limit(source),
    };
    return values[family];
}

static void put_sources(struct buffer *out, size_t family) {
    const struct entry *entry;
    put_family(out, SOURCE_FAMILIES[family].name, SOURCE_FAMILIES[family].help);
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        struct source *source = source_of(entry);
        struct error *closed = source ? source_check_open(source) : NULL;
        if (source && !closed)
            put_sample(out, SOURCE_FAMILIES[family].name, NAMES("source", entry->id),
                       source_value(source, family));
        error_free(closed);
    }
}

static const struct family SUBSCRIPTION_FAMILIES[] = {
    {"subscription_delivered_total", "Events delivered since the subscription was opened."},
    {"subscription_lag_events", "Events after its checkpoint, before its filter."},
    {"subscription_lag_seconds", "How long the oldest of those has waited."},
    {"subscription_failed_attempts", "Attempts that failed in a row."},
    {"subscription_backfilling", "Whether a backfill is due or running."},
    {"subscription_needs_backfill", "Tables with a loss that it cannot repair by itself."},
    {"subscription_dead_letters", "Events that kept failing, and were set aside."},
};

static void put_subscriptions(struct buffer *out, size_t family) {
    put_family(out, SUBSCRIPTION_FAMILIES[family].name, SUBSCRIPTION_FAMILIES[family].help);
    for (struct subscription *each = NULL; (each = subscription_next(each));) {
        struct subscription_info info = subscription_info(each);
        const double values[COUNT_OF(SUBSCRIPTION_FAMILIES)] = {
            (double)info.delivered,   (double)info.lag_events, (double)info.lag_ms / 1e3,
            (double)info.failures,    info.in_snapshot,        (double)info.needs_backfill,
            (double)info.dead_letters};
        put_sample(out, SUBSCRIPTION_FAMILIES[family].name,
                   NAMES("subscription", info.options->id, "entry", info.options->owner, "kind",
                         info.options->consumer->kind),
                   values[family]);
    }
}

static const struct family HOLD_FAMILIES[] = {
    {"subscription_held_bytes", "The part of the journal that it has yet to consume."},
    {"subscription_expires_in_seconds", "How long until retention removes the oldest of that."},
};

static void put_holds(struct buffer *out, size_t family) {
    const struct entry *entry;
    put_family(out, HOLD_FAMILIES[family].name, HOLD_FAMILIES[family].help);
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        struct holds holds =
            source_of(entry) ? retention_holds(source_of(entry)) : (struct holds){0};
        for (size_t h = 0; h < holds.count; h++) {
            const struct hold *hold = &holds.items[h];
            const double values[COUNT_OF(HOLD_FAMILIES)] = {(double)hold->bytes,
                                                            (double)hold->expires_in_us / 1e6};
            put_sample(out, HOLD_FAMILIES[family].name,
                       NAMES("subscription", hold->subscription_id, "source", entry->id),
                       values[family]);
        }
    }
}

static void put_states(struct buffer *out) {
    put_family(out, "subscription_state", "Whether the subscription is in this state.");
    for (struct subscription *each = NULL; (each = subscription_next(each));) {
        struct subscription_info info = subscription_info(each);
        for (enum subscription_state state = 0; state <= SUBSCRIPTION_STALE; state++)
            put_sample(out, "subscription_state",
                       NAMES("subscription", info.options->id, "entry", info.options->owner,
                             "state", subscription_state_name(state)),
                       info.state == state);
    }
}

void monitor_write_metrics(struct buffer *out) {
    put_family(out, "leader", "Whether this host leads, as opposed to standing by.");
    buffer_printf(out, "moontail_leader %d\n", host_role() == HOST_LEADER);
    put_entries(out);
    for (size_t i = 0; i < COUNT_OF(SOURCE_FAMILIES); i++)
        put_sources(out, i);
    put_states(out);
    for (size_t i = 0; i < COUNT_OF(SUBSCRIPTION_FAMILIES); i++)
        put_subscriptions(out, i);
    for (size_t i = 0; i < COUNT_OF(HOLD_FAMILIES); i++)
        put_holds(out, i);
}
