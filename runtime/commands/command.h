/* A command of the `moontail` binary. Parsing, --help, the man page and bash completion all come
 * from this description. A command that needs a host does its work in a control handler, and its
 * `main` is one call of runtime/commands/client.h. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/error.h"
#include "runtime/entry/config.h"

/* EXIT_SUCCESS and EXIT_FAILURE are the other two. */
enum { EXIT_USAGE = 2 };

struct command_option {
    const char *name;  /* "tables" for --tables */
    const char *value; /* what help calls its value, such as "FILE"; NULL for a flag */
    const char *help;
};

/* The option that command_confirm reads. */
#define COMMAND_OPTION_YES                                                                         \
    { "yes", NULL, "Do not ask for confirmation" }

struct invocation {
    const char *name;     /* the command's */
    const char *manifest; /* the path from -c, or the default */
    /* Each option that was given, by its name: a string, or true for a flag. Each operand, by its
     * name in lower case: a string, or a list for `[NAME...]`. `terminal` is true when stdout is
     * one, and `color` when it also takes colours. `main` may add more. */
    cJSON *params;
};

struct command {
    const char *name;     /* "tail", or two words: "source reset" */
    const char *operands; /* "ID", "SCRIPT [ARG...]", "[FOLDER]" or NULL; parsing enforces it */
    const char *summary;  /* one line, with no full stop */
    const char *details;  /* sentences for --help; may be NULL */
    const struct command_option *options; /* ends with a NULL name; may be NULL */
    const char *examples;                 /* command lines, one to a line */
    /* Returns the exit code. The loop is not running, so it may block. */
    int (*main)(const struct invocation *call);
};

/* Prints and frees `error`, and returns the exit code for it: EXIT_SUCCESS for NULL, EXIT_USAGE if
 * it has the code USAGE or BAD_MANIFEST. */
int command_exit(struct error *error);

/* Writes to stdout, and returns the exit code. A closed pipe is no failure. */
int command_print(struct slice text);

/* An option's value such as `a, b` as a list of strings, which the caller deletes. */
cJSON *command_split_list(const char *text);

/* The wall time that a --since means: a time, or an age such as `15m`. */
MUST_CHECK struct error *command_parse_since(const char *text, int64_t *wall_us);

/* An ERROR_INVALID with the code USAGE. */
#define usage_error(...) error_with_code(error_new(ERROR_INVALID, __VA_ARGS__), "USAGE")

/* Says what is about to happen and asks whether to go on, unless --yes was given. Fails if the
 * answer is no, or there is no terminal to ask on. */
MUST_CHECK struct error *command_confirm(const struct invocation *call, const char *format, ...)
    PRINTF_LIKE(2);
