/* Drives libcurl's transfers, and its pool of connections, from the loop. */
#pragma once

#include <curl/curl.h>

#include "runtime/base/error.h"

/* Embed it. */
struct transfer {
    CURL *easy;
    void (*ended)(struct transfer *transfer, CURLcode code); /* on a later turn than the start */
};

/* The first call starts libcurl. */
MUST_CHECK struct error *transfer_create_handle(CURL **easy);
void transfer_start(struct transfer *transfer);
/* Stops the transfer, if it has not ended, and frees its handle. */
void transfer_end(struct transfer *transfer);
/* Closes the connections that are kept. */
void transfers_shutdown(void);
