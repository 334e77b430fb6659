/* A script that runs from its first line until it returns or raises: a `process.lua` entry, or the
 * script of `exec`. Its spawned tasks end with it, and a failure of one is its failure. */
#pragma once

#include "runtime/entry/entry.h"
#include "runtime/script/script.h"

struct program {
    /* Set by the owner, and borrowed while the program runs. */
    const char *path;
    const char *method;     /* to call in the table that the script returns; may be NULL */
    const char *config;     /* JSON text for the script's `...`; may be NULL */
    const cJSON *arguments; /* with `sets_arg`: the strings of `arg` and `...` */
    bool sets_arg;
    /* Called once the script is gone. Owns `error`. */
    void (*ended)(struct program *program, struct error *error);

    struct script *script;
};

/* The arguments are those of script_create. */
MUST_CHECK struct error *program_start(struct program *program, const char *name,
                                       const cJSON *settings, struct permissions *permissions);
/* Does not call `ended`. Harmless on one that is not running. */
void program_stop(struct program *program);

extern const struct kind process_kind;
