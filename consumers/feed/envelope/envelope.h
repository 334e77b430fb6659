/* Envelopes: a feed's events as JSON, written straight from journal bytes. Every read and delivery
 * goes through a filter, which is the one place that keeps sites apart. */
#pragma once

#include "consumers/feed/envelope/item.h"
#include "consumers/subscription/upstream.h"
#include "runtime/base/clock.h"
#include "runtime/permissions/permissions.h"

#define ALL_SITES "*"
#define READ_ACTION "cdc:subscribe"

/* What all the filters of one feed share. */
struct envelopes {
    struct collections collections;
    struct buffer scratch;
    int64_t time_ms; /* the time that was last written, and its text */
    char time_text[CLOCK_TEXT_SIZE];
    struct slice time;
    uint64_t last_bad_context; /* the sequence that began the last malformed context to be logged */
};

void envelopes_free(struct envelopes *envelopes);

/* It borrows all that it points to. */
struct filter {
    struct view view;
    struct envelopes *envelopes;
    const char *site;                      /* or ALL_SITES */
    const cJSON *collections;              /* a list of names; NULL or empty for all */
    const struct permissions *permissions; /* only what these may read; NULL for all */
    unsigned operations;                   /* a bit for each enum operation */
    bool with_rows;                        /* snapshot mode */
};

/* The cursor of an envelope. If the filter passes no later part of the same event, the cursor's
 * `part` is 0, which means that the whole event is behind it. */
struct cursor envelope_cursor(const struct filter *filter, const struct origin *origin,
                              const struct event *event, uint64_t part);

/* If the filter passes an insert, and its row has this `itemId`, writes the row and gives true. */
bool envelope_write_row_if(const struct filter *filter, struct json_writer *json,
                           const struct event *insert, const char *id);

/* Passes every event of a site. */
struct filter filter_of_site(struct envelopes *envelopes, const char *site, bool with_rows);
/* Narrows it to two JSON lists of names. NULL or an empty list narrows nothing. */
void filter_narrow(struct filter *filter, const cJSON *collections, const cJSON *operations);
