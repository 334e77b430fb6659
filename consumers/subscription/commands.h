/* `moontail subscription ...`. Each command asks the running host's handler of the same name. */
#pragma once

#include "runtime/commands/command.h"
#include "runtime/control/control.h"

extern const struct command subscription_commands[];
extern const struct control_handler subscription_handlers[];
