/* One call of the sql connector's `verify`, and the Lua table that it is given. The connector's
 * verify/verification.lua says what each step does. */
#pragma once

#include <lua.h>

#include "consumers/verify/digest.h"
#include "consumers/verify/report.h"
#include "data/value/relation.h"
#include "runtime/base/list.h"

enum step_kind { STEP_BEGIN, STEP_HASH, STEP_COMPARE, STEP_FINISH };

enum step_answer {
    ANSWER_MORE,
    ANSWER_DONE,
    ANSWER_AGAIN,    /* begin the table again */
    ANSWER_BACKFILL, /* the same, after a backfill that the connector has asked for */
};

/* What the host and the connector share while a mirror is verified. */
struct steps {
    struct list link;
    uint64_t number;
    struct control_call *call;
    enum step_kind kind;
    enum step_answer answer;
    struct relation *table;
    bool has_lsn; /* the source is Postgres */
    /* For STEP_COMPARE: sized rows of the source, and their definition. */
    struct buffer rows;
    struct relation *rows_relation;
    struct digest digest;
    struct report report;
};

/* Between these two, the functions that a step gave to Lua work. */
void steps_open(struct steps *steps);
void steps_close(struct steps *steps);
void steps_push(lua_State *L, const struct steps *steps);
