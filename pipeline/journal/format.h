/* The blobs of a journal file. Each is compressed and checksummed, so damage is always noticed. A
 * codec serves one thread. */
#pragma once

#include "pipeline/event/chunk.h"

struct codec {
    struct ZSTD_CCtx_s *compressor;
    struct ZSTD_DCtx_s *decompressor;
    struct buffer scratch;
};

/* A zeroed codec is ready. */
void codec_free(struct codec *codec);

/* What the writer stores with each commit. It owns its strings, each of which may be NULL. */
struct journal_state {
    uint32_t identity;
    uint64_t head;
    int64_t head_time;
    uint64_t position;
    uint64_t last_gap;         /* its sequence, or 0 */
    uint64_t times_rise_after; /* the head when `head_time` last fell */
    char *note;
    char *gap;      /* why the source is faulted until a reset */
    char *refused;  /* the change to a masked table that waits for `source accept` */
    char *accepted; /* such changes that were accepted, one to a line */
};

void journal_state_free(struct journal_state *state);

/* Packing appends to `out`. Unpacking gives false or NULL for damage. */

void state_pack(struct codec *codec, const struct journal_state *state, struct buffer *out);
bool state_unpack(struct codec *codec, struct slice packed, struct journal_state *state);

void relation_pack(struct codec *codec, const struct relation *relation, struct buffer *out);
struct relation *relation_unpack(struct codec *codec, struct slice packed);

/* For a chunk that is not shared yet. */
void chunk_pack(struct codec *codec, struct chunk *chunk, struct buffer *out);

/* Gives a borrowed relation by its id, or NULL. */
typedef struct relation *relation_finder(void *data, uint64_t id);

/* Adds a stored chunk's events to `builder`, and sets `*first_sequence` to that of its first. */
bool chunk_unpack(struct codec *codec, struct slice packed, relation_finder *find, void *data,
                  struct chunk_builder *builder, uint64_t *first_sequence);
