/* Reads a manifest. The work is done by the Lua files of this folder, in a state that lasts for one
 * call. A manifest's problems come back together as one error with the code BAD_MANIFEST, a line
 * for each. */
#pragma once

#include "runtime/base/error.h"
#include "runtime/entry/config.h"

struct manifest_request {
    const char *path;
    const char *text;   /* in place of the file */
    bool check_scripts; /* whether each script must be there and compile */
};

/* Gives an object that the caller deletes: `folder`, the top settings and `entries`. Each has
 * `config` (see config.h; with `id`, `name`, `kind` and `lifecycle`), `location` ("file:line"),
 * `locations` (the same for some of its settings), `references` (ids), and `files`, the contents of
 * the files that a reload compares. */
MUST_CHECK struct error *manifest_load(const struct manifest_request *request, cJSON **manifest);

/* Reads only as much as names the state directory, so it needs none of the entries' secrets. */
MUST_CHECK struct error *manifest_state_dir(const char *path, char **state_dir);

/* The JSON Schema of manifests, as text that the caller frees. */
MUST_CHECK struct error *manifest_json_schema(char **text);
/* The same for people: the Markdown of docs/reference/fields.md. */
MUST_CHECK struct error *manifest_reference(char **text);
