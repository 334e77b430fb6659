#include "pipeline/source/note.h"

#include "runtime/json/parser.h"

struct json_writer note_begin(const struct note_format *format, struct buffer *text) {
    struct json_writer record = {.out = text};
    json_open(&record, '{');
    json_integer_field(&record, "version", format->version);
    return record;
}

void note_store(struct journal_writer *journal, struct json_writer *record) {
    json_close(record, '}');
    journal_set_note(journal, buffer_text(record->out));
    buffer_free(record->out);
}

/* NULL if a number is missing. An unsigned one keeps its bits. */
static cJSON *read_positional(const struct note_format *format, const char *note) {
    struct buffer text = {0};
    struct json_writer json = note_begin(format, &text);
    bool is_whole = true;
    for (const char *const *name = format->positional; name && *name; name++) {
        char *end;
        json_integer_field(&json, *name, (int64_t)strtoull(note, &end, 10));
        is_whole &= end != note;
        note = end;
    }
    if (format->rest)
        json_text_field(&json, format->rest, note + strspn(note, " "));
    json_close(&json, '}');
    cJSON *record = is_whole && format->positional ? json_parse_own(buffer_text(&text)) : NULL;
    buffer_free(&text);
    return record;
}

struct error *note_load(const struct journal_writer *journal, const struct note_format *format,
                        cJSON **record) {
    const char *note = journal_note(journal);
    *record = NULL;
    if (!note)
        return NULL;
    cJSON *found = note[0] == '{' ? json_parse_own(note) : read_positional(format, note);
    long long version = json_get_integer(found, "version");
    if (version >= 1 && version <= format->version) {
        *record = found;
        return NULL;
    }
    cJSON_Delete(found);
    if (version < 1)
        return error_with_code(error_new(ERROR_INTERNAL,
                                         "the journal's record of its database is damaged; restore "
                                         "the journal from a backup"),
                               "DAMAGED");
    return error_with_code(error_new(ERROR_CONFLICT,
                                     "the journal's record of its database has version %lld, from "
                                     "a newer moontail than this one; upgrade",
                                     version),
                           "UNKNOWN_MIGRATION");
}
