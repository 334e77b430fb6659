#include "pipeline/postgres/history.h"

#include "pipeline/event/change.h"
#include "pipeline/source/note.h"

static const struct note_format NOTE = {
    .version = 1,
    .positional =
        (const char *const[]){"system", "timeline", "publication", "former_publication",
                              "publication_name", "table_names", "comparable_from", "commit", NULL},
    .rest = "members",
};

struct error *pg_history_load(struct pg_history *history, const struct journal_writer *journal) {
    cJSON *record;
    TRY(note_load(journal, &NOTE, &record));
    history->system = (uint64_t)json_get_integer(record, "system");
    history->timeline = (uint32_t)json_get_integer(record, "timeline");
    history->publication = (Oid)json_get_integer(record, "publication");
    history->former_publication = (Oid)json_get_integer(record, "former_publication");
    history->publication_name = (uint32_t)json_get_integer(record, "publication_name");
    history->table_names = (uint32_t)json_get_integer(record, "table_names");
    history->comparable_from = (uint64_t)json_get_integer(record, "comparable_from");
    history->commit = (uint64_t)json_get_integer(record, "commit");
    const char *members = record ? json_get_text(record, "members") : "[]";
    history->members = text_copy(members ? members : "");
    cJSON_Delete(record);
    return NULL;
}

void pg_history_store(const struct pg_history *history, struct journal_writer *journal) {
    struct buffer text = {0};
    struct json_writer record = note_begin(&NOTE, &text);
    json_integer_field(&record, "system", (int64_t)history->system);
    json_integer_field(&record, "timeline", history->timeline);
    json_integer_field(&record, "publication", history->publication);
    json_integer_field(&record, "former_publication", history->former_publication);
    json_integer_field(&record, "publication_name", history->publication_name);
    json_integer_field(&record, "table_names", history->table_names);
    json_integer_field(&record, "comparable_from", (int64_t)history->comparable_from);
    json_integer_field(&record, "commit", (int64_t)history->commit);
    if (history->members[0])
        json_text_field(&record, "members", history->members);
    note_store(journal, &record);
}

/* Where the server's timeline left `ancestor`, or 0 if it does not descend from it. */
static struct error *find_fork(struct pg_connection *link, uint32_t timeline, uint32_t ancestor,
                               uint64_t *fork) {
    *fork = 0;
    if (timeline < ancestor)
        return NULL;
    struct buffer sql = {0};
    buffer_printf(&sql, "TIMELINE_HISTORY %u", timeline);
    PGresult *file;
    TRY(pg_run(link, &file, &sql));
    for (char *line = PQgetvalue(file, 0, 1); *line; line = strchrnul(line, '\n')) {
        line += strspn(line, "\n");
        if (strtoull(line, &line, 10) == ancestor)
            *fork = pg_lsn(line);
    }
    PQclear(file);
    return NULL;
}

struct error *pg_history_check_server(struct pg_history *history, struct pg_connection *link,
                                      bool is_standby, uint64_t position) {
    PGresult *identity;
    TRY(pg_query(link, &identity, "IDENTIFY_SYSTEM", NULL));
    uint64_t system = strtoull(PQgetvalue(identity, 0, 0), NULL, 10);
    uint32_t timeline = (uint32_t)pg_integer(identity, 0, 1);
    uint64_t end = pg_lsn(pg_text(identity, 0, 2));
    PQclear(identity);

    char stored[POSITION_TEXT_SIZE], found[POSITION_TEXT_SIZE];
    lsn_format(stored, position);
    if (position && system != history->system)
        return capture_gap("this is another Postgres cluster than the one that the journal was "
                           "captured from");
    /* After a restart, a standby replays again what it had sent before. */
    if (is_standby && end < position)
        return error_new(ERROR_UNAVAILABLE,
                         "the standby has reached only %s, and capture goes on when it reaches %s",
                         lsn_format(found, end).data, stored);
    /* `history->timeline` is 0 for a standby. Its slot exists on no other server, so the slot alone
     * shows that the history is the same. */
    if (position && history->timeline && timeline != history->timeline) {
        uint64_t fork;
        TRY(find_fork(link, timeline, history->timeline, &fork));
        if (fork < position)
            return capture_gap("the server is on timeline %u, which lacks changes that were "
                               "captured on timeline %u up to %s: it was restored from a backup, "
                               "or promoted while behind",
                               timeline, history->timeline, stored);
    }
    if (end < position)
        return capture_gap("the server's WAL ends at %s, before the captured position %s: it was "
                           "restored from a backup",
                           lsn_format(found, end).data, stored);
    history->system = system;
    history->timeline = is_standby ? 0 : timeline;
    return NULL;
}

struct error *pg_history_check_slot(const struct pg_source *source, const struct pg_slot *slot,
                                    uint64_t position) {
    char stored[POSITION_TEXT_SIZE], found[POSITION_TEXT_SIZE];
    lsn_format(stored, position);
    if (slot->is_foreign)
        return NULL;
    if (slot->invalidation)
        return capture_gap("Postgres invalidated the slot %s: %s", source->slot,
                           slot->invalidation);
    if (position && !slot->exists)
        return capture_gap("the slot %s was dropped, with the changes after %s", source->slot,
                           stored);
    /* Every position is stored before it is acknowledged, so only another client can do this. */
    if (position && slot->confirmed > position)
        return capture_gap("the slot %s is at %s, past the captured position %s: it was recreated "
                           "or advanced by another client, such as a host with another state "
                           "directory, or this state directory is an old copy",
                           source->slot, lsn_format(found, slot->confirmed).data, stored);
    return NULL;
}

uint32_t pg_digest_tables(const struct pg_source *source) {
    uint32_t sum = 0;
    CONFIG_EACH (table, source->tables)
        sum += pg_digest(table->valuestring);
    return sum;
}

struct error *pg_history_check_publication(struct pg_history *history,
                                           const struct pg_source *source, Oid publication,
                                           uint64_t position) {
    uint32_t name = pg_digest(source->publication), table_names = pg_digest_tables(source);
    if (position && name == history->publication_name && publication != history->publication)
        return capture_gap("the publication %s was dropped, and Postgres sends no changes from the "
                           "time without it",
                           source->publication);
    if (position && name != history->publication_name && !history->former_publication)
        history->former_publication = history->publication;
    if (name != history->publication_name || table_names != history->table_names) {
        history->comparable_from = position;
        history->commit = 0;
    }
    history->publication = publication;
    history->publication_name = name;
    history->table_names = table_names;
    return NULL;
}
