#include "consumers/subscription/commands.h"

#include "consumers/subscription/engine.h"
#include "consumers/subscription/operate.h"
#include "consumers/subscription/progress_bar.h"
#include "runtime/commands/client.h"
#include "runtime/commands/table.h"
#include "runtime/json/parser.h"

enum { DEFAULT_PAGE = 50 };

static const struct table_column list_columns[] = {
    {"SUBSCRIPTION", "id", TABLE_PLAIN}, {"KIND", "kind", TABLE_PLAIN},
    {"OWNER", "owner", TABLE_PLAIN},     {"STATE", "state", TABLE_PLAIN},
    {"LAG", "lag.events", TABLE_PLAIN},  {"CURSOR", "cursor", TABLE_PLAIN},
    {"ERROR", "error", TABLE_PLAIN},     {0},
};

static const struct table_column delivery_columns[] = {
    {"TIME", "createdAt", TABLE_PLAIN},
    {"STATUS", "status", TABLE_PLAIN},
    {"EVENTS", "eventCount", TABLE_PLAIN},
    {"ATTEMPT", "attempt", TABLE_PLAIN},
    {"TOOK", "durationMs", TABLE_MILLISECONDS},
    {"HTTP", "httpStatus", TABLE_PLAIN},
    {"FIRST EVENT", "eventIdFrom", TABLE_PLAIN},
    {"ERROR", "errorMessage", TABLE_PLAIN},
    {0},
};

static const struct table_column audit_columns[] = {
    {"TIME", "createdAt", TABLE_PLAIN}, {"SUBSCRIPTION", "subscription", TABLE_PLAIN},
    {"ACTION", "action", TABLE_PLAIN},  {"BY", "actor", TABLE_PLAIN},
    {"DETAIL", "detail", TABLE_PLAIN},  {0},
};

static const struct table_column dead_letter_columns[] = {
    {"NUMBER", "number", TABLE_PLAIN},     {"FAILED", "failed_at", TABLE_PLAIN},
    {"EVENT", "description", TABLE_PLAIN}, {"WAITING", "waiting", TABLE_PLAIN},
    {"ERROR", "error", TABLE_PLAIN},       {0},
};

/* Finishes a call with a JSON list: as it is, or as a table. Takes `error`. */
static void finish_with_list(struct control_call *call, struct error *error,
                             const struct table_column *columns, struct slice list) {
    struct buffer out = {0};
    cJSON *rows = NULL;
    if (!error && json_get_flag(call->params, "json")) {
        buffer_put(&out, list.data, list.size);
        buffer_put_byte(&out, '\n');
    } else if (!error && !(error = json_parse(list, &rows))) {
        if (rows->child)
            table_write(&out, columns, rows);
        else
            control_note(call, "there are none");
    }
    control_write(call, buffer_slice(&out));
    cJSON_Delete(rows);
    buffer_free(&out);
    control_finish(call, error);
}

static void finish(void *call, struct error *error) {
    control_finish(call, error);
}

/* A user may give an id in full, or only the part after its colon. The same goes for the id of the
 * subscription's owner. */
static bool fits(const char *name, const char *id) {
    const char *colon = strchr(id, ':');
    return strcmp(name, id) == 0 || (colon && strcmp(name, colon + 1) == 0);
}

struct search {
    const char *name;
    const char *id;
    size_t matches;
};

static void consider(struct search *search, const struct record *record) {
    if (fits(search->name, record->id) || fits(search->name, record->owner)) {
        search->id = record->id;
        search->matches++;
    }
}

static struct error *find_id(const char *name, const char **id) {
    *id = name;
    if (subscription_find(name) || dormant_find(name))
        return NULL;
    struct search search = {.name = name};
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        consider(&search, &each->record);
    for (size_t i = 0; i < dormant_records()->count; i++)
        consider(&search, &dormant_records()->items[i]);
    if (search.matches != 1)
        return error_new(search.matches ? ERROR_INVALID : ERROR_NOT_FOUND,
                         "%s subscription is called %s; `moontail subscription list` has their ids",
                         search.matches ? "more than one" : "no", name);
    *id = search.id;
    return NULL;
}

/* The open subscription that a call names. If there is none, this finishes the call with an error
 * and returns NULL. */
static struct subscription *subject_of(struct control_call *call) {
    const char *id;
    struct error *error = find_id(json_get_text(call->params, "id"), &id);
    struct subscription *subscription = error ? NULL : subscription_find(id);
    if (!subscription)
        control_finish(call, error ? error
                                   : error_new(ERROR_UNAVAILABLE,
                                               "%s is not open, because %s is not running it", id,
                                               dormant_find(id)->owner));
    return subscription;
}

static void on_listed(void *call, struct error *error) {
    struct buffer list = {0};
    struct json_writer json = {.out = &list};
    json_open(&json, '[');
    status_write_all(&json);
    json_close(&json, ']');
    finish_with_list(call, error, list_columns, buffer_slice(&list));
    buffer_free(&list);
}

static void handle_list(struct control_call *call) {
    dormant_load(on_listed, call);
}

static void set_paused(struct control_call *call, bool paused) {
    struct subscription *subscription = subject_of(call);
    if (subscription)
        subscription_set_paused(subscription, paused, call->actor, finish, call);
}

static void handle_pause(struct control_call *call) {
    set_paused(call, true);
}

static void handle_resume(struct control_call *call) {
    set_paused(call, false);
}

static void handle_replay(struct control_call *call) {
    struct subscription *subscription = subject_of(call);
    if (!subscription)
        return;
    const char *after = json_get_text(call->params, "after");
    const char *since = json_get_text(call->params, "since");
    int64_t time_us = 0;
    struct error *error = NULL;
    if (since)
        error = after ? usage_error("give --after or --since, and not both")
                      : command_parse_since(since, &time_us);
    if (error)
        control_finish(call, error);
    else if (after || since)
        subscription_replay(subscription, after, time_us, call->actor, finish, call);
    else
        subscription_revive(subscription, call->actor, finish, call);
}

/* The command line gives text, and the HTTP API a list. `*tables` is NULL for neither. */
static struct error *read_tables(const struct control_call *call, cJSON **tables) {
    const char *list = json_get_text(call->params, "tables");
    *tables =
        list ? command_split_list(list) : cJSON_Duplicate(json_get(call->params, "tables"), true);
    return *tables && !(*tables)->child ? usage_error("--tables names no table") : NULL;
}

static struct error *check_request(struct backfill_request request, bool cancels) {
    if (cancels && (request.tables || request.where || request.discards_backlog))
        return usage_error("--cancel gives up the whole backfill, and takes no other option");
    if (request.where && !request.where[strspn(request.where, " \t\r\n")])
        return usage_error("--where takes a condition, such as \"id > 1000\"");
    if (request.discards_backlog && (request.tables || request.where))
        return usage_error("--discard-backlog would lose the changes to the other rows, so it does "
                           "not go with --tables or --where");
    return NULL;
}

static void handle_snapshot(struct control_call *call) {
    struct subscription *subscription = subject_of(call);
    if (!subscription)
        return;
    cJSON *tables;
    struct error *error = read_tables(call, &tables);
    struct backfill_request request = {tables, json_get_text(call->params, "where"),
                                       json_get_flag(call->params, "discard-backlog")};
    bool cancels = json_get_flag(call->params, "cancel");
    if (error || (error = check_request(request, cancels)))
        control_finish(call, error);
    else if (cancels)
        subscription_cancel_snapshot(subscription, call->actor, finish, call);
    else
        subscription_snapshot(subscription, request, call->actor, finish, call);
    cJSON_Delete(tables);
}

static void handle_accept(struct control_call *call) {
    struct subscription *subscription = subject_of(call);
    if (!subscription)
        return;
    cJSON *tables;
    struct error *error = read_tables(call, &tables);
    if (error)
        control_finish(call, error);
    else
        subscription_accept(subscription, tables, call->actor, finish, call);
    cJSON_Delete(tables);
}

/* For the progress bar: one subscription's object of `status`. */
static void handle_show(struct control_call *call) {
    struct subscription *subscription = subject_of(call);
    if (!subscription)
        return;
    struct buffer text = {0};
    status_write(&(struct json_writer){.out = &text}, subscription);
    control_write(call, buffer_slice(&text));
    buffer_free(&text);
    control_finish(call, NULL);
}

static void handle_skip(struct control_call *call) {
    struct subscription *subscription = subject_of(call);
    if (subscription)
        subscription_skip(subscription, call->actor, finish, call);
}

static void handle_dispatch(struct control_call *call) {
    struct subscription *subscription = subject_of(call);
    if (!subscription)
        return;
    subscription_dispatch(subscription);
    control_finish(call, NULL);
}

static void handle_dead_letters(struct control_call *call) {
    struct subscription *subscription = subject_of(call);
    if (!subscription)
        return;
    struct buffer list = {0};
    subscription_write_dead_letters(subscription, &(struct json_writer){.out = &list});
    finish_with_list(call, NULL, dead_letter_columns, buffer_slice(&list));
    buffer_free(&list);
}

static void settle_dead_letters(struct control_call *call, bool discards) {
    struct subscription *subscription = subject_of(call);
    if (!subscription)
        return;
    const char *list = json_get_text(call->params, "numbers");
    cJSON *numbers = list ? command_split_list(list) : NULL;
    size_t count = (discards ? subscription_discard : subscription_redrive)(
        subscription, numbers, call->actor, finish, call);
    char *note = text_format("%s %zu dead letter%s", discards ? "discarded" : "redriving", count,
                             count == 1 ? "" : "s");
    if (count)
        control_note(call, note);
    free(note);
    cJSON_Delete(numbers);
}

static void handle_redrive(struct control_call *call) {
    settle_dead_letters(call, false);
}

static void handle_discard(struct control_call *call) {
    settle_dead_letters(call, true);
}

static struct error *read_limit(const struct control_call *call, uint64_t *limit) {
    const char *text = json_get_text(call->params, "limit");
    char *end = "";
    long long value = text ? strtoll(text, &end, 10) : DEFAULT_PAGE;
    *limit = (uint64_t)value;
    return *end || value < 1 ? usage_error("--limit takes a whole number from 1") : NULL;
}

static void on_deliveries(void *call, struct error *error, struct slice records) {
    finish_with_list(call, error, delivery_columns, records);
}

static void handle_deliveries(struct control_call *call) {
    uint64_t limit;
    const char *id = NULL;
    bool only_failures = json_get_flag(call->params, "failed");
    struct error *error = read_limit(call, &limit);
    if (error || (error = find_id(json_get_text(call->params, "id"), &id)))
        control_finish(call, error);
    else if (subscription_find(id))
        subscription_deliveries(subscription_find(id), only_failures, limit, on_deliveries, call);
    else
        history_read(only_failures ? HISTORY_FAILURE_LOG : HISTORY_DELIVERY_LOG, id, limit,
                     on_deliveries, call);
}

static void on_audits(void *call, struct error *error, struct slice records) {
    finish_with_list(call, error, audit_columns, records);
}

static void handle_audit(struct control_call *call) {
    uint64_t limit;
    const char *id = json_get_text(call->params, "id");
    struct error *error = read_limit(call, &limit);
    /* A deleted subscription's trail is found by its exact id. */
    if (id)
        error_free(find_id(id, &id));
    if (error)
        control_finish(call, error);
    else
        history_read(HISTORY_AUDIT_LOG, id, limit, on_audits, call);
}

static void handle_delete(struct control_call *call) {
    const char *id;
    struct error *error = find_id(json_get_text(call->params, "id"), &id);
    if (!error && subscription_find(id))
        error = error_new(ERROR_CONFLICT,
                          "%s is in use by %s; remove that entry from the manifest and reload, or "
                          "for a feed's subscription use its API",
                          id, subscription_find(id)->record.owner);
    if (error)
        control_finish(call, error);
    else
        dormant_delete(id, call->actor, finish, call);
}

static int ask(const struct invocation *call) {
    return command_exit(control_ask(call->manifest, call->name, call->params, NULL));
}

static int snapshot_main(const struct invocation *call) {
    struct error *error = control_ask(call->manifest, call->name, call->params, NULL);
    bool waits = json_get_flag(call->params, "wait") || json_get_flag(call->params, "terminal");
    if (!error && waits && !json_get_flag(call->params, "cancel"))
        error = progress_bar_follow(call);
    return command_exit(error);
}

static int delete_main(const struct invocation *call) {
    struct error *error = command_confirm(call, "This forgets the checkpoint of %s.",
                                          json_get_text(call->params, "id"));
    return error ? command_exit(error) : ask(call);
}

#define JSON_OPTION                                                                                \
    { "json", NULL, "Print JSON" }

#define LIMIT_OPTION                                                                               \
    { "limit", "N", "Print this many records (50)" }

static const struct command_option settle_options[] = {
    {"numbers", "N,M", "Only these dead letters"}, {0}};

const struct command subscription_commands[] = {
    {.name = "subscription list",
     .summary = "List the subscriptions, with their state and lag",
     .options = (const struct command_option[]){JSON_OPTION, {0}},
     .examples = "moontail subscription list",
     .main = ask},
    {.name = "subscription pause",
     .operands = "ID",
     .summary = "Stop delivering, and keep the checkpoint",
     .details = "ID is a subscription's id, or the name of the entry that owns it. It stays paused "
                "across restarts.",
     .examples = "moontail subscription pause search",
     .main = ask},
    {.name = "subscription resume",
     .operands = "ID",
     .summary = "Deliver again, from the checkpoint",
     .examples = "moontail subscription resume search",
     .main = ask},
    {.name = "subscription replay",
     .operands = "ID",
     .summary = "Move the checkpoint, and make the subscription active",
     .details = "With no option it tries again now from where it is, which revives a dead one.",
     .options =
         (const struct command_option[]){
             {"after", "CURSOR", "Go on after this event"},
             {"since", "TIME", "Go on from this time, or from an age such as 15m"},
             {0}},
     .examples = "moontail subscription replay search --since 2024-02-03T10:00:00Z\n"
                 "moontail subscription replay search --since 15m",
     .main = ask},
    {.name = "subscription snapshot",
     .operands = "ID",
     .summary = "Backfill: send the tables' rows again, while live changes flow",
     .details =
         "The changes that wait are delivered first. In a terminal it shows the progress, and "
         "Ctrl-C leaves the backfill running. Elsewhere it returns once the request is stored.",
     .options =
         (const struct command_option[]){
             {"tables", "A,B", "Only these tables"},
             {"where", "SQL", "Only the rows that meet this condition; none is removed"},
             {"discard-backlog", NULL, "Leave out the changes that wait"},
             {"wait", NULL, "Return when the backfill has ended"},
             {"cancel", NULL, "Give up the backfill that is due or running"},
             {0}},
     .examples = "moontail subscription snapshot search --tables public.posts\n"
                 "moontail subscription snapshot search --tables posts --where \"id > 1000\"",
     .main = snapshot_main},
    {.name = "subscription accept",
     .operands = "ID",
     .summary = "Accept that tables which need a backfill stay as they are",
     .options = (const struct command_option[]){{"tables", "A,B", "Only these tables"}, {0}},
     .examples = "moontail subscription accept archive --tables public.posts",
     .main = ask},
    {.name = "subscription skip",
     .operands = "ID",
     .summary = "Set aside the one event that blocks a subscription",
     .details = "The audit log keeps the event.",
     .examples = "moontail subscription skip search",
     .main = ask},
    {.name = "subscription dead-letters",
     .operands = "ID",
     .summary = "List the events that kept failing and were set aside",
     .details = "WAITING counts the later changes of the same row. With --json, each record holds "
                "its event.",
     .options = (const struct command_option[]){JSON_OPTION, {0}},
     .examples = "moontail subscription dead-letters search",
     .main = ask},
    {.name = "subscription redrive",
     .operands = "ID",
     .summary = "Try dead letters again",
     .details = "The changes that waited behind each one follow it. One that fails again stays.",
     .options = settle_options,
     .examples = "moontail subscription redrive search",
     .main = ask},
    {.name = "subscription discard",
     .operands = "ID",
     .summary = "Give up dead letters",
     .details = "The audit log keeps their events, and the changes that waited behind them go on.",
     .options = settle_options,
     .examples = "moontail subscription discard search --numbers 3,7",
     .main = ask},
    {.name = "subscription deliveries",
     .operands = "ID",
     .summary = "Show the latest attempts to deliver, newest first",
     .options =
         (const struct command_option[]){
             {"failed", NULL, "Only those that failed"}, LIMIT_OPTION, JSON_OPTION, {0}},
     .examples = "moontail subscription deliveries search --limit 10",
     .main = ask},
    {.name = "subscription audit",
     .operands = "[ID]",
     .summary = "Show what was done to subscriptions, newest first",
     .details = "With --json, the record of a skip or a discard holds the event.",
     .options = (const struct command_option[]){LIMIT_OPTION, JSON_OPTION, {0}},
     .examples = "moontail subscription audit search --json",
     .main = ask},
    {.name = "subscription delete",
     .operands = "ID",
     .summary = "Forget the checkpoint of an entry that was removed",
     .options = (const struct command_option[]){COMMAND_OPTION_YES, {0}},
     .examples = "moontail subscription delete ext:search --yes",
     .main = delete_main},
    {0},
};

const struct control_handler subscription_handlers[] = {
    {"subscription list", handle_list},
    {"subscription pause", handle_pause},
    {"subscription resume", handle_resume},
    {"subscription replay", handle_replay},
    {"subscription snapshot", handle_snapshot},
    {"subscription accept", handle_accept},
    {"subscription show", handle_show},
    {"subscription skip", handle_skip},
    {"subscription dispatch", handle_dispatch},
    {"subscription dead-letters", handle_dead_letters},
    {"subscription redrive", handle_redrive},
    {"subscription discard", handle_discard},
    {"subscription deliveries", handle_deliveries},
    {"subscription audit", handle_audit},
    {"subscription delete", handle_delete},
    {0},
};
