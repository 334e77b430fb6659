/* Fills in a SQL template that is built into the binary, from the members of a JSON object:
 *
 *   {{name}}                 the text of that member
 *   {{#name}} ... {{/name}}  once if it is true, and once for each object of a list, whose members
 *                            are then in scope too; each of the two tags has a line to itself
 *
 * The template's empty lines and lines of comment are left out. */
#pragma once

#include "runtime/base/buffer.h"
#include "runtime/entry/config.h"

void template_fill(struct buffer *out, const char *path, const cJSON *members);
