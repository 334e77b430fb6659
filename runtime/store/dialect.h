/* A store's statements and migrations are written once, in SQLite that is also standard SQL, and
 * translated for Postgres word by word:
 *
 * - `?` and `?N` are parameters, `x''` is the empty blob, and checksum() and json_array() exist.
 * - Columns are INTEGER, TEXT or BLOB, each holds only its own type, and each table has a primary
 *   key. WITHOUT ROWID is left out.
 * - The name after FROM, JOIN, INTO, UPDATE, TABLE, INDEX or an index's ON gets the store's prefix.
 *   So a column is qualified by an alias, and WITH is not used.
 *
 * Nothing else is translated: there is no REPLACE, iif() or `a IS b`, and an integer is no boolean.
 * A migration that needs more has a twin for Postgres, NNN_name.postgres.sql, which is translated
 * in the same way. */
#pragma once

/* The caller frees the result. */
char *dialect_translate(const char *sql, const char *prefix);
