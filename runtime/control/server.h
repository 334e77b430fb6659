/* How the host serves control connections. */
#pragma once

#include "runtime/base/error.h"

/* Listens on the state directory's socket, which only its owner can open. */
MUST_CHECK struct error *control_listen(const char *state_dir);
/* Serves a connected socket of this process's own client, and takes it. */
void control_serve(int fd);

/* While the host starts, reloads or stops, every request but `status` waits. */
void control_set_ready(bool ready);
/* The host is about to stop its entries. */
void control_cancel_all(void);
/* Stops listening, and gives clients a moment to read their answers. */
void control_close(void);
