/* SQLite describes an index's expressions and its WHERE only by the text of its CREATE INDEX, and
 * likewise a trigger's timing. These find them there. SQLite has accepted the text,
 * so they check nothing. */
#pragma once

#include "runtime/base/buffer.h"

/* Indexed term number `place`, from 0, without ASC or DESC. */
struct slice index_sql_term(const char *sql, int place);
/* What follows WHERE; empty if nothing does. */
struct slice index_sql_predicate(const char *sql);
/* For a trigger on a table. */
bool trigger_sql_is_before(const char *sql);
