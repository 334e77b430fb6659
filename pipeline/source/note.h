/* A driver's own state, which the journal stores as its note: a JSON object with a `version`. A new
 * field that may be absent needs no new version. Raise it when an older moontail would misread the
 * record, and go on reading the earlier ones. */
#pragma once

#include "pipeline/journal/writer.h"
#include "runtime/json/tree.h"

struct note_format {
    int version;
    /* 0.1.0 stored numbers with spaces between them. These name them in order, and end with NULL.
     */
    const char *const *positional;
    const char *rest; /* names any text after those numbers; may be NULL */
};

/* `*record`, which the caller frees, is NULL in a new or reset journal. It fails with the code
 * UNKNOWN_MIGRATION for a later version, and DAMAGED for a note that is no record. */
MUST_CHECK struct error *note_load(const struct journal_writer *journal,
                                   const struct note_format *format, cJSON **record);

/* Opens a record in the zeroed buffer `text`, for the driver to add its fields. */
struct json_writer note_begin(const struct note_format *format, struct buffer *text);
/* Closes the record and frees its text. The journal's next flush stores it. */
void note_store(struct journal_writer *journal, struct json_writer *record);
