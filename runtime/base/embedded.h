/* The files that are built into the binary: every .lua (but .d.lua), .html, .css, .js, .yaml and
 * .sql file of the source and of scripts/. The data is static and never freed. */
#ifndef MOONTAIL_EMBEDDED_H
#define MOONTAIL_EMBEDDED_H

#include <stddef.h>

/* tools/embed.cmake writes this layout in assembly. */
struct embedded_file {
    const char *path; /* from the root of the repository */
    const char *data; /* NUL-terminated */
    size_t size;      /* without the NUL */
};

/* Sorted by path; ends with a NULL path. */
extern const struct embedded_file embedded_files[];

/* Returns NULL if there is no such file. */
const struct embedded_file *embedded_find(const char *path);

#endif
