/* A source's part of `moontail status`. */
#include "pipeline/source/private.h"
#include "pipeline/source/retention.h"
#include "pipeline/source/snapshot.h"
#include "runtime/json/parser.h"

static void write_cursor(struct json_writer *json, const char *name, const struct source *source,
                         uint64_t sequence) {
    char text[CURSOR_TEXT_SIZE];
    cursor_format(text, (struct cursor){.journal = source->origin.journal, .sequence = sequence});
    json_text_field(json, name, source->open ? text : NULL);
}

struct source_backlog source_backlog(struct source *source) {
    pthread_mutex_lock(&source->report.lock);
    struct source_backlog backlog = {source->report.held_bytes, source->report.unread_bytes,
                                     source->journal.bytes};
    pthread_mutex_unlock(&source->report.lock);
    return backlog;
}

static void write_report(struct json_writer *json, struct source *source) {
    struct report *report = &source->report;
    pthread_mutex_lock(&report->lock);
    json_text_field(json, "waiting", report->waiting);
    JSON_KEY(json, "warnings");
    json_open(json, '[');
    pruner_write_warnings(source->pruner, json);
    for (size_t i = 0; i < KEPT_WARNINGS && report->warnings[i]; i++)
        json_text(json, report->warnings[i]);
    CONFIG_EACH (item, report->table_problems)
        json_text(json, json_get_text(item, "problem"));
    json_close(json, ']');
    if (cJSON_GetArraySize(report->table_problems)) {
        JSON_KEY(json, "table_problems");
        json_tree(json, report->table_problems);
    }
    pthread_mutex_unlock(&report->lock);
}

void source_status(struct entry *entry, struct json_writer *json) {
    struct source *source = entry->instance;
    struct source_backlog backlog = source_backlog(source);
    json_text_field(json, "engine", source->driver->engine);
    json_integer_field(json, "events", (int64_t)sequence_distance(0, source_head(source)));
    write_cursor(json, "earliest_cursor", source, source_tail(source));
    write_cursor(json, "latest_cursor", source, source_head(source));
    json_integer_field(json, "journal_bytes", (int64_t)backlog.journal_bytes);
    json_integer_field(json, "journal_limit_bytes", (int64_t)retention_limit(source));
    json_integer_field(json, "wal_held_bytes", (int64_t)backlog.held_bytes);
    json_integer_field(json, "lag_bytes", (int64_t)backlog.unread_bytes);
    json_integer_field(json, "streams", source->admission.active);
    write_report(json, source);
    JSON_KEY(json, "snapshots");
    json_open(json, '[');
    snapshots_write_status(&source->snapshots, json);
    json_close(json, ']');
}
