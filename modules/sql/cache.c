#include "modules/sql/cache.h"

enum { MOST_STATEMENTS = 128, MOST_TEXT_BYTES = 512 << 10 };

static struct cached_statement *statement_at(struct list *link) {
    return CONTAINER_OF(link, struct cached_statement, link);
}

struct cached_statement *cache_find(struct statement_cache *cache, struct slice text) {
    struct list *link = cache->statements.previous;
    for (size_t i = 0; i < cache->count; i++, link = link->previous) {
        struct cached_statement *statement = statement_at(link);
        if (slice_equal(text, (struct slice){statement->text, statement->size})) {
            list_remove(link);
            list_append(&cache->statements, link);
            return statement;
        }
    }
    return NULL;
}

void cache_add(struct statement_cache *cache, struct cached_statement *statement,
               struct slice text) {
    while (cache->count == MOST_STATEMENTS ||
           (cache->count > 0 && cache->text_bytes + text.size > MOST_TEXT_BYTES))
        cache_remove(cache, statement_at(cache->statements.next));
    statement->text = text_copy_n(text.data, text.size);
    statement->size = text.size;
    list_append(&cache->statements, &statement->link);
    cache->count++;
    cache->text_bytes += text.size;
}

void cache_remove(struct statement_cache *cache, struct cached_statement *statement) {
    list_remove(&statement->link);
    cache->count--;
    cache->text_bytes -= statement->size;
    free(statement->text);
    cache->release(cache, statement);
}

void cache_clear(struct statement_cache *cache) {
    LIST_EACH (link, &cache->statements) {
        cache_remove(cache, statement_at(link));
    }
}
