/* The manifest that a host last applied, kept in memory across the restart that deadline.h
 * describes. By then the file may be half edited, or a secret that it names may be gone. */
#pragma once

#include "runtime/entry/config.h"

/* Before any thread starts. */
void last_manifest_open(bool has_restarted);
/* NULL if none was kept. The caller deletes it. */
cJSON *last_manifest_read(void);
/* `settings` is the manifest without its entries. */
void last_manifest_keep(const cJSON *settings, const cJSON *entries);
/* Lets it survive an exec. This is safe in a signal handler. */
void last_manifest_pass_on(void);
