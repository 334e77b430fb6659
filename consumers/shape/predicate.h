/* Evaluates `where` expressions on the loop, in a sandbox that can reach nothing and cannot wait.
 */
#pragma once

#include "data/value/relation.h"

struct script;

/* An expression over rows of `columns`. Set the first two; the rest starts as zero. */
struct predicate {
    const char *text;
    struct relation *columns;
    int function; /* this and `layout` are references in the sandbox, once it has been used */
    int layout;
};

/* `*sandbox` starts as NULL and is made at the first test. The caller destroys it. */
MUST_CHECK struct error *predicate_test(struct predicate *predicate, struct script **sandbox,
                                        struct slice row, bool *holds);
/* Releases `columns` too. */
void predicate_free(struct predicate *predicate, struct script *sandbox);
