/* The one list of the codes that errors carry (error_with_code, and `code` in a Lua error's
 * details). HTTP statuses and the OpenAPI document come from it, and `./dev lint` checks the C, the
 * Lua and the manual's table against it. An error from SQLite has SQLite's own name for it,
 * SQLITE_*. */
#pragma once

struct error_code {
    const char *name;
    int http_status; /* 0 if the HTTP API never answers with it */
    const char *meaning;
};

/* Ends with a NULL name. */
extern const struct error_code error_codes[];

/* NULL for NULL, and for a name that is not listed. */
const struct error_code *error_code_find(const char *name);
