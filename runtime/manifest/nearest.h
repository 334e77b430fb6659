/* Finds what a mistyped name was meant to be. Set `typed`, offer each valid name, and read `best`,
 * which stays NULL if none is close. */
#pragma once

#include <stddef.h>

struct nearest {
    const char *typed;
    const char *best;
    size_t distance;
};

void nearest_offer(struct nearest *nearest, const char *name);
