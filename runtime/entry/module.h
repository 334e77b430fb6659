/* What a module adds to the host. The runtime knows modules only through the table `modules`. */
#pragma once

#include <stddef.h>

struct command;
struct control_handler;
struct json_writer;
struct kind;
struct lua_State;
struct table_column;

/* A list of objects in `moontail status`, beside `entries`. */
struct status_section {
    const char *name;
    void (*write)(struct json_writer *json); /* writes each object */
    /* For people. An object's `error` and `warnings` are printed below the table. */
    const struct table_column *columns;
};

/* Only `name` is required. */
struct module {
    const char *name;
    int (*open)(struct lua_State *L);       /* returns the value of require(name) */
    const struct kind *const *kinds;        /* ends with NULL */
    const struct command *commands;         /* ends with a NULL name */
    const struct control_handler *handlers; /* ends with a NULL name */
    const struct status_section *status;
    const char *migrations; /* the embedded folder of its state store migrations */
    void (*init)(void);     /* before any entry is created */
    void (*shutdown)(void); /* after every entry is destroyed; closes what entries shared */
};

/* Ends with NULL. */
extern const struct module *const modules[];
