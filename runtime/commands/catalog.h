/* The commands and options that there are, for the command line and for its help. */
#pragma once

#include "runtime/commands/command.h"

/* The commands of every module, in order; NULL past the last. */
const struct command *command_at(size_t index);
/* Whether a command has this name, or this first word. */
bool command_is_under(const struct command *command, const char *name);

/* Those that every command takes. Ends with a NULL name. */
extern const struct command_option global_options[];

#define OPTION_EACH(option, options)                                                               \
    for (const struct command_option *(option) = (options); (option) && (option)->name; (option)++)

/* 'c' for --config; 0 for an option with no short form. */
char option_letter(const struct command_option *option);
