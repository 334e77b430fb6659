/* `moontail tail`, in the command's process: finds or makes the host that has the source. */
#include <sys/stat.h>
#include <unistd.h>

#include "pipeline/commands/commands.h"
#include "runtime/commands/client.h"
#include "runtime/json/parser.h"

#define TEMPORARY_SOURCE "tail:source"

static bool is_postgres_url(const char *target) {
    return text_has_prefix(target, "postgres://") || text_has_prefix(target, "postgresql://");
}

/* An entry whose bare name has a dot is reached by its full id. */
static bool is_path(const char *target) {
    return strchr(target, '/') || (strchr(target, '.') && !strchr(target, ':'));
}

/* Turns an option such as `--tables a,b` into a list. */
static struct error *split_option(cJSON *params, const char *option) {
    const char *text = json_get_text(params, option);
    if (!text)
        return NULL;
    cJSON *names = command_split_list(text);
    cJSON_ReplaceItemInObjectCaseSensitive(params, option, names);
    return names->child ? NULL : usage_error("--%s needs at least one name", option);
}

static struct error *read_since(cJSON *params) {
    const char *text = json_get_text(params, "since");
    int64_t us;
    if (!text)
        return NULL;
    TRY(command_parse_since(text, &us));
    cJSON_AddNumberToObject(params, "since_us", (double)us);
    return NULL;
}

static void write_postgres_fields(struct json_writer *json, const char *url) {
    struct buffer slot = {0};
    buffer_put_text(&slot, "moontail_tail_");
    buffer_put_random_hex(&slot, 6);
    json_text_field(json, "kind", "db.cdc.postgres");
    json_text_field(json, "url", url);
    json_text_field(json, "slot_name", buffer_text(&slot));
    buffer_free(&slot);
}

static void write_sqlite_fields(struct json_writer *json) {
    json_text_field(json, "kind", "db.cdc.sqlite");
    json_text_field(json, "db_resource", "tail:file");
    json_text_field(json, "capture", "triggers");
}

/* A manifest with one temporary source, which takes over `--tables`. */
static char *temporary_manifest(cJSON *params, const char *target) {
    struct buffer text = {0};
    struct json_writer json = {.out = &text};
    json_open(&json, '{');
    json_text_field(&json, "namespace", "tail");
    JSON_KEY(&json, "entries");
    json_open(&json, '[');
    json_open(&json, '{');
    if (is_postgres_url(target)) {
        write_postgres_fields(&json, target);
    } else {
        json_text_field(&json, "name", "file");
        json_text_field(&json, "kind", "db.sql.sqlite");
        json_text_field(&json, "file", target);
        json_close(&json, '}');
        json_open(&json, '{');
        write_sqlite_fields(&json);
    }
    json_text_field(&json, "name", "source");
    json_boolean_field(&json, "temporary", true);
    if (json_get(params, "tables")) {
        JSON_KEY(&json, "tables");
        json_tree(&json, json_get(params, "tables"));
        cJSON_DeleteItemFromObjectCaseSensitive(params, "tables");
    }
    json_close(&json, '}');
    json_close(&json, ']');
    json_close(&json, '}');
    return buffer_take(&text);
}

static struct error *confirm_triggers(const struct invocation *call, const char *path) {
    struct stat file;
    if (stat(path, &file) != 0)
        return error_from_errno("cannot open %s", path);
    return command_confirm(
        call,
        "To see other programs' writes, moontail will add an outbox table to "
        "%s, and triggers on %s. Their names contain moontail_, and they are "
        "removed on exit. If a manifest already captures this file, run `moontail tail SOURCE_ID` "
        "instead: these changes of the schema could make its consumers backfill.",
        path, json_get(call->params, "tables") ? "the named tables" : "each of its tables");
}

static struct error *tail_database(const struct invocation *call, const char *target) {
    if (!is_postgres_url(target))
        TRY(confirm_triggers(call, target));
    char *manifest = temporary_manifest(call->params, target);
    cJSON_ReplaceItemInObjectCaseSensitive(call->params, "target",
                                           cJSON_CreateString(TEMPORARY_SOURCE));
    cJSON_AddTrueToObject(call->params, "passes_gaps");
    struct host_plan plan = {
        .manifest_text = manifest, .tiers = TIERS_THROUGH(TIER_SOURCE), .must_run = true};
    struct error *error = control_host(&plan, "tail", call->params);
    free(manifest);
    return error;
}

static struct error *tail(const struct invocation *call) {
    cJSON *params = call->params;
    const char *target = json_get_text(params, "target");
    int replays = !!json_get(params, "after") + !!json_get(params, "since");
    if (replays + json_get_flag(params, "snapshot") > 1)
        return usage_error("give only one of --snapshot, --after and --since");
    TRY(split_option(params, "tables"));
    TRY(split_option(params, "ops"));
    TRY(read_since(params));
    cJSON_AddBoolToObject(params, "progress", isatty(STDERR_FILENO));
    if (is_postgres_url(target) || is_path(target))
        return replays ? usage_error("--after and --since need a source of a manifest, which keeps "
                                     "a journal")
                       : tail_database(call, target);
    struct host_plan plan = {.manifest = call->manifest,
                             .tiers = TIERS_THROUGH(TIER_SOURCE),
                             .only = target,
                             .must_run = !replays};
    return control_ask_or_host(&plan, "tail", params);
}

int tail_main(const struct invocation *call) {
    return command_exit(tail(call));
}
