/* `check` creates every entry in a host that starts none, and asks each for its findings. */
#include "runtime/entry/check.h"

#include <stdio.h>

#include "runtime/commands/builtin.h"
#include "runtime/commands/client.h"
#include "runtime/entry/host.h"
#include "runtime/log/log.h"

struct check {
    const struct entry *entry;
    FILE *findings;
    bool beside_host;
    size_t problems, warnings;
    struct buffer sql;
};

static void print_finding(const struct check *check, const char *verdict, const char *message) {
    struct buffer line = {0};
    buffer_printf(&line, "%-8s %s%s", verdict, check->entry->id, *message ? ": " : "");
    log_put_printable(&line, slice_of(message));
    fprintf(check->findings, "%s\n", buffer_text(&line));
    fflush(check->findings);
    buffer_free(&line);
}

void check_problem(struct check *check, struct error *problem) {
    if (!problem)
        return;
    check->problems++;
    print_finding(check, "problem", problem->message);
    error_free(problem);
}

void check_warning(struct check *check, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *message = text_vformat(format, arguments);
    va_end(arguments);
    check->warnings++;
    print_finding(check, "warning", message);
    free(message);
}

void check_sql(struct check *check, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *sql = text_vformat(format, arguments);
    va_end(arguments);
    buffer_put_text(&check->sql, sql);
    if (check->sql.size && check->sql.data[check->sql.size - 1] != '\n')
        buffer_put_byte(&check->sql, '\n');
    free(sql);
}

bool check_beside_host(const struct check *check) {
    return check->beside_host;
}

static void check_tier(struct check *check, enum tier tier) {
    struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        if (entry->kind->tier != tier)
            continue;
        size_t problems = check->problems;
        check->entry = entry;
        if (entry->kind->check)
            entry->kind->check(entry, check);
        if (check->problems == problems)
            print_finding(check, "ok", "");
    }
}

static void check_store(struct check *check) {
    static const struct entry store = {.id = "state_url"};
    bool exists, has_leader;
    struct error *problem = host_inspect_store(&exists, &has_leader);
    check->entry = &store;
    check->beside_host |= has_leader;
    if (exists && !problem)
        print_finding(check, "ok", "");
    check_problem(check, problem);
}

/* In the order of starting, so that a kind can use what the check of its source has found. */
static void check_entries(void *data) {
    struct check *check = data;
    check_store(check);
    for (enum tier tier = TIER_RESOURCE; tier <= TIER_CONSUMER; tier++)
        check_tier(check, tier);
    fprintf(check->findings, "%zu problem%s, %zu warning%s\n", check->problems,
            check->problems == 1 ? "" : "s", check->warnings, check->warnings == 1 ? "" : "s");
    host_stop(NULL);
}

int check_main(const struct invocation *call) {
    bool prints_sql = json_get_flag(call->params, "sql");
    struct check check = {.findings = prints_sql ? stderr : stdout,
                          .beside_host = control_host_runs(call->manifest)};
    struct host_plan plan = {.manifest = call->manifest,
                             .temporary_state = true,
                             .check_scripts = true,
                             .ready = check_entries,
                             .data = &check};
    int code = command_exit(host_run(&plan));
    if (code == EXIT_SUCCESS && prints_sql)
        code = command_print(check.sql.size ? buffer_slice(&check.sql)
                                            : slice_of("-- No entry has SQL for a DBA to run.\n"));
    else if (code == EXIT_SUCCESS && check.problems)
        code = EXIT_FAILURE;
    buffer_free(&check.sql);
    return code;
}
