/* The command's side of control.h. Each call blocks until the handler has finished, copies its
 * output to stdout, and returns its error. SIGINT, SIGTERM or a closed stdout cancels the call.
 *
 *     static int source_reset(const struct invocation *call) {
 *         struct host_plan plan = {.manifest = call->manifest, .tiers = TIERS_THROUGH(TIER_SOURCE),
 *                                  .only = json_get_text(call->params, "id")};
 *         return command_exit(control_ask_or_host(&plan, "source reset", call->params));
 *     }
 */
#pragma once

#include "runtime/host/plan.h"

/* Asks the host that is running this manifest. With none, fails with the code NO_HOST. The output
 * is added to `captured` in place of stdout, unless that is NULL. */
MUST_CHECK struct error *control_ask(const char *manifest, const char *name, const cJSON *params,
                                     struct buffer *captured);

bool control_host_runs(const char *manifest);

/* Runs a host in this process for as long as the handler takes. The plan has no callbacks. */
MUST_CHECK struct error *control_host(const struct host_plan *plan, const char *name,
                                      const cJSON *params);

/* The first if a host is running, else the second. */
MUST_CHECK struct error *control_ask_or_host(const struct host_plan *plan, const char *name,
                                             const cJSON *params);
