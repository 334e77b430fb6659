/* A map from the name of a topic or a table to what is kept for it. A zeroed one is empty. */
#pragma once

#include <stddef.h>

struct named {
    char *name; /* stays where it is until names_free */
    void *value;
};

struct names {
    struct named *items; /* sorted */
    size_t count;
    size_t last; /* messages come in runs, so this one is tried first */
};

/* A name that is new is added, with a NULL value. The pointer holds until the next call. */
struct named *names_get(struct names *names, const char *name);
/* Leaves it empty. `free_value` gets each value that is not NULL. */
void names_free(struct names *names, void (*free_value)(void *value));
