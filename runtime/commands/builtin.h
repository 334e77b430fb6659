/* The `main` of each command that the runtime has itself; builtin.c describes them. */
#pragma once

#include "runtime/commands/command.h"

int run_main(const struct invocation *call);
int exec_main(const struct invocation *call);
int check_main(const struct invocation *call);
int init_main(const struct invocation *call);
int status_main(const struct invocation *call);
