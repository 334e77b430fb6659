#include "pipeline/sqlite/triggers/reentry.h"

/* A write to `source` can lead to one to `target`: by a foreign key's action, or by a trigger whose
 * body has that name in it. A step is `early` if it can come in the middle of the write. A trigger
 * on INSERT or AFTER UPDATE cannot: it fires before the write has a row, or once it is reported. */
#define WITH_STEPS                                                                                 \
    "WITH RECURSIVE"                                                                               \
    "  places AS MATERIALIZED (SELECT name, upper(name) AS place FROM main.sqlite_schema"          \
    "    WHERE type IN ('table', 'view') AND NOT " IS_MOONTAILS(                                   \
        "name") "),"                                                                               \
                "  triggers AS MATERIALIZED (SELECT name AS culprit, upper(tbl_name) AS source,"   \
                "      substr(upper(sql), instr(upper(sql), 'BEGIN')) AS body, "                   \
                "trigger_fails(sql) AS fails,"                                                     \
                "      trigger_event(sql) AS event, trigger_is_before(sql) AS is_before"           \
                "    FROM main.sqlite_schema WHERE type = 'trigger' AND name NOT GLOB "            \
                "'moontail_*'),"                                                                   \
                "  steps (source, target, early, by_trigger) AS MATERIALIZED ("                    \
                "    SELECT upper(\"table\"), place, true, false"                                  \
                "    FROM places, pragma_foreign_key_list(name, 'main')"                           \
                "    WHERE on_update GLOB '[CS]*' OR on_delete GLOB '[CS]*'"                       \
                "    UNION SELECT source, place, event = 'DELETE' OR event = 'UPDATE' AND "        \
                "is_before, true"                                                                  \
                "    FROM triggers, places WHERE place GLOB '*[]\"''`[*?]*'"                       \
                "      OR instr(body, place) AND body GLOB '*[^A-Z0-9_]' || place || "             \
                "'[^A-Z0-9_]*'),"

struct error *reentry_find_tables(sqlite3 *handle, cJSON *names) {
    return query_each(handle, query_add_text, names,
                      WITH_STEPS
                      "ways (origin, reached) AS (SELECT source, target FROM steps WHERE early"
                      "  UNION SELECT origin, target FROM ways JOIN steps ON source = reached)"
                      "SELECT name FROM ways JOIN places ON place = origin WHERE origin = reached");
}

static struct error *refuse_if_captured(sqlite3_stmt *row, void *catalog) {
    if (!catalog_find(catalog, store_text(row, 0)))
        return NULL;
    return catalog_refuse(store_text(row, 0),
                          "a foreign key's action can reach RAISE(FAIL) in the trigger %s, which "
                          "would keep a write that no trigger has seen (RAISE(ABORT) would not)",
                          store_text(row, 1));
}

/* A trigger that stops a foreign key's action before that has changed its row does no harm: the key
 * is then violated, and the whole statement is undone. */
struct error *reentry_refuse_failing(sqlite3 *handle, struct catalog *catalog) {
    return query_each(handle, refuse_if_captured, catalog,
                      WITH_STEPS
                      "ways (origin, reached, indirect) AS ("
                      "  SELECT source, target, false FROM steps WHERE NOT by_trigger"
                      "  UNION SELECT origin, target, indirect OR by_trigger"
                      "  FROM ways JOIN steps ON source = reached)"
                      "SELECT name, culprit FROM triggers"
                      "  CROSS JOIN ways ON source = reached"
                      "  CROSS JOIN places ON place = origin "
                      "WHERE fails AND (indirect OR event <> 'INSERT' AND NOT is_before)");
}
