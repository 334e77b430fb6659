/* What a step of a scan (scan.h) gives. */
#pragma once

#include "pipeline/event/chunk.h"

enum scan_result {
    SCAN_WAIT,    /* call again after `wake`, or with a later sequence */
    SCAN_ROWS,    /* `rows` is filled; call again without waiting */
    SCAN_DONE,    /* the rows, and the changes up to `sequence`, make up the whole table */
    SCAN_RESTART, /* the bookmark is of no use: begin the table again */
    SCAN_FAILED,  /* see scan_error; close the scan, and open another later */
};

struct scan_rows {
    /* OP_SNAPSHOT events, masked, exactly as the rows stand after event `sequence`. It may have
     * none. The caller releases it. */
    struct chunk *chunk;
    struct slice bookmark; /* resumes after this chunk; any bytes, valid until the next call */
};
