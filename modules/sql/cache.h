/* One connection's prepared statements, by their text. The least recently used make room. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/base/list.h"

/* An engine embeds this in its own statement. */
struct cached_statement {
    struct list link;
    char *text;
    size_t size;
};

/* Set `release`, and zero the rest. */
struct statement_cache {
    void (*release)(struct statement_cache *cache, struct cached_statement *statement);
    struct list statements; /* the most recently used is last */
    size_t count;
    size_t text_bytes;
};

/* NULL if there is none. */
struct cached_statement *cache_find(struct statement_cache *cache, struct slice text);
/* The statement stays valid until the next one is added. */
void cache_add(struct statement_cache *cache, struct cached_statement *statement,
               struct slice text);
void cache_remove(struct statement_cache *cache, struct cached_statement *statement);
void cache_clear(struct statement_cache *cache);
