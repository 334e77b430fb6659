/* The feed that `moontail mcp` serves, and the key for it: from the options, else the environment,
 * else the host that is running the manifest. */
#pragma once

#include "runtime/commands/command.h"
#include "runtime/control/control.h"

struct target {
    char *url; /* with no slash at its end */
    char *site;
    char *authorization;
};

/* The caller frees a zeroed `target` afterwards, also when this fails. */
MUST_CHECK struct error *target_resolve(const struct invocation *call, struct target *target);
void target_free(struct target *target);

/* The host's side: writes the `url` and `site` of the one feed that fits the parameter `site`. */
#define TARGET_REQUEST "mcp target"
void target_handle(struct control_call *call);
