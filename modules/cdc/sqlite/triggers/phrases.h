/* The pieces of SQL that both sets of triggers (generate.h, reentrant.h) are written in. */
#pragma once

#include "modules/cdc/sqlite/outbox.h"
#include "modules/cdc/sqlite/triggers/unique.h"

/* SQLite keeps it the same all through a statement. */
#define NOW "julianday('now')"

/* Of the rows that are saved from a table that is not reentrant. */
enum { PLAIN_ROLE };

struct row {
    const char *name;
    enum {
        IN_TABLE,
        IN_SAVED,
        IN_SAVED_KEY, /* only a key: a second one, which a saved row may have after its values */
    } place;
};

extern const struct row OLD_ROW, NEW_ROW, TABLE_ROW;

struct generator {
    sqlite3_str *out;
    const char *tag;
    const struct table *table;
    const char *name;
    struct uniques uniques; /* for NEW */
    struct uniques coming;  /* for COMING_ALIAS; only of a reentrant table */
    bool is_reentrant;
    struct row saved; /* its name is that of the table of saved rows */
};

#define PUT(generator, ...) sqlite3_str_appendf((generator)->out, __VA_ARGS__)

/* How many values a row's key has. */
size_t key_size(const struct generator *g);
void put_key_part(struct generator *g, struct row row, size_t part);

/* Lists, with a comma before each item: a row's values, and the columns that hold them. */
void put_values(struct generator *g, struct row row);
void put_slots(struct generator *g, size_t first, size_t count);
/* A saved row's `id` and values, and those columns. */
void put_saved_values(struct generator *g, struct row row);
void put_saved_slots(struct generator *g);

/* Conditions. */
void put_same_key(struct generator *g, struct row left, struct row right);
void put_same_values(struct generator *g, struct row left, struct row right);
void put_is_of_table(struct generator *g, struct row saved);
/* Leaves a parenthesis open, in which TABLE_ROW is the row with that key. */
void put_open_exists(struct generator *g, struct row key);

/* FROM and WHERE. */
void put_from_key(struct generator *g, struct row key);
/* Unless the table is reentrant, only the rows that the running statement saved. */
void put_from_saved(struct generator *g);
void put_from_colliding(struct generator *g, size_t unique, bool is_update);

/* CREATE TRIGGER up to its table. */
void put_head(struct generator *g, const char *purpose, const char *when);
/* WHEN's conditions. */
void put_any_saved(struct generator *g);
void put_any_colliding(struct generator *g, bool is_update);

/* A statement that reports OLD or NEW. */
void put_image(struct generator *g, enum outbox_kind kind, struct row row);
/* Statements up to their FROM. `extra` columns follow the values, for the caller to fill. */
void put_report(struct generator *g, enum outbox_kind kind, struct row row);
void put_save(struct generator *g, int role, struct row row, size_t extra);
/* A statement, if one is needed for NEW's generated columns to be right before an update. */
void put_mentions(struct generator *g);
