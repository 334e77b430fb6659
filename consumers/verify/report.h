/* What `verify` prints: for each table, a count of each kind of difference and the first keys. */
#pragma once

#include "runtime/control/control.h"

enum difference { DIFFERENCE_MISSING, DIFFERENCE_EXTRA, DIFFERENCE_CHANGED, DIFFERENCE_KINDS };

/* Ends with NULL. */
extern const char *const difference_names[];

struct table_report {
    uint64_t counts[DIFFERENCE_KINDS];
    uint64_t named; /* how many of those rows are in `lines` */
    size_t line_count;
    size_t defects; /* differences in the definition */
    struct buffer lines;
};

struct report {
    bool repairs;
    uint64_t tables;
    uint64_t differing_tables;
    uint64_t rows;
    struct table_report table; /* the current one */
};

/* `key` names the rows, or is NULL. */
void report_rows(struct report *report, enum difference kind, uint64_t count, const char *key);
void report_defect(struct report *report, const char *text);
/* Forgets what was found in the current table. */
void report_clear_table(struct report *report);
/* Prints what was found in the current table, of which the source has that many rows. */
void report_end_table(struct report *report, struct control_call *call, const char *name,
                      uint64_t rows);
/* Prints the result, or returns it as an error if differences remain. */
MUST_CHECK struct error *report_conclude(const struct report *report, struct control_call *call,
                                         const char *id);
