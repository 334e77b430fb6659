/* The allocator of a script's state. It holds the script to its memory limit, and keeps freed small
 * blocks for reuse, since a script makes and drops a few tables for every event. */
#pragma once

#include <stddef.h>

struct heap {
    size_t used;
    size_t limit;
};

/* A lua_Alloc whose argument is a `struct heap`. */
void *heap_allocate(void *heap, void *block, size_t old_size, size_t new_size);
/* Gives the kept blocks back to the system's allocator. */
void heap_trim(void);
