#include "consumers/kafka/names.h"

#include <string.h>

#include "runtime/base/memory.h"

struct named *names_get(struct names *names, const char *name) {
    if (names->count && strcmp(names->items[names->last].name, name) == 0)
        return &names->items[names->last];
    size_t low = 0;
    for (size_t high = names->count; low < high;) {
        names->last = (low + high) / 2;
        int order = strcmp(names->items[names->last].name, name);
        if (order == 0)
            return &names->items[names->last];
        if (order < 0)
            low = names->last + 1;
        else
            high = names->last;
    }
    names->items = memory_resize(names->items, names->count + 1, sizeof *names->items);
    memmove(names->items + low + 1, names->items + low,
            (names->count++ - low) * sizeof *names->items);
    names->items[low] = (struct named){.name = text_copy(name)};
    return &names->items[names->last = low];
}

void names_free(struct names *names, void (*free_value)(void *value)) {
    for (size_t i = 0; i < names->count; i++) {
        if (names->items[i].value)
            free_value(names->items[i].value);
        free(names->items[i].name);
    }
    free(names->items);
    *names = (struct names){0};
}
