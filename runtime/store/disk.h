/* Room on the disk that holds the stores. Journals leave a part of it free. Other programs may not,
 * and even a delete needs room for its log, so a spare file is kept, to be given up when the disk
 * is full. Any thread may use these. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct disk {
    uint64_t size;
    uint64_t available;
    uint64_t reserved; /* how much a journal must leave available */
};

#define DISK_UNLIMITED ((struct disk){INT64_MAX, INT64_MAX, 0})

/* The file system that holds `path`. One that does not say counts as having no limit. */
struct disk disk_of(const char *path);

/* Names the spare file. Call it while no store is in use. */
void disk_set_spare(const char *path);
/* Before a write to the store at `path`: gives up the spare file if the disk is all but full, and
 * then returns true. It makes the file again once there is room. */
bool disk_release_spare(const char *path);
