/* Inside each zstd frame:
 *
 *   state    = varint identity, varint head, zigzag head time, varint position,
 *              then sized note, gap, refused and accepted,
 *              then, unless it ends there, varint last gap, varint times rise after
 *   relation = varint id, then as relation_encode
 *   chunk    = records (chunk.c), trailer, 4-byte size of the trailer
 *   trailer  = varint first sequence, varint count, varint ops, a varint id for each relation
 *
 * A chunk's description comes last so that its records are compressed and restored in place. */
#include "pipeline/journal/format.h"

#include <zstd.h>

enum { COMPRESSION_LEVEL = 1, LARGEST_STEP = 16 << 20, TRAILER_SIZE_BYTES = 4 };

void codec_free(struct codec *codec) {
    ZSTD_freeCCtx(codec->compressor);
    ZSTD_freeDCtx(codec->decompressor);
    buffer_free(&codec->scratch);
}

static void compress(struct codec *codec, struct slice plain, struct buffer *out) {
    if (!codec->compressor) {
        codec->compressor = ZSTD_createCCtx();
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
        ZSTD_CCtx_setParameter(codec->compressor, ZSTD_c_checksumFlag, 1);
    }
    size_t bound = ZSTD_compressBound(plain.size);
    size_t size = ZSTD_compress2(codec->compressor, buffer_reserve(out, bound), bound, plain.data,
                                 plain.size);
    if (ZSTD_isError(size))
        abort(); /* with room for the bound, only a lack of memory is left */
    out->size += size;
}

/* The size in a damaged frame's header is not trusted: memory grows only as output arrives. */
static bool decompress(struct codec *codec, struct slice packed, struct buffer *out) {
    if (!codec->decompressor)
        codec->decompressor = ZSTD_createDCtx();
    ZSTD_DCtx_reset(codec->decompressor, ZSTD_reset_session_only);
    unsigned long long claimed = ZSTD_getFrameContentSize(packed.data, packed.size);
    size_t step = claimed < LARGEST_STEP ? claimed + 1 : LARGEST_STEP;
    ZSTD_inBuffer in = {packed.data, packed.size, 0};
    for (;;) {
        ZSTD_outBuffer room = {buffer_reserve(out, step), step, 0};
        size_t left = ZSTD_decompressStream(codec->decompressor, &room, &in);
        out->size += room.pos;
        if (left == 0 || ZSTD_isError(left) || room.pos < step)
            return left == 0 && in.pos == in.size;
    }
}

static struct buffer *fresh_scratch(struct codec *codec) {
    buffer_clear(&codec->scratch);
    return &codec->scratch;
}

static struct bytes unpack_to_scratch(struct codec *codec, struct slice packed) {
    bool whole = decompress(codec, packed, fresh_scratch(codec));
    struct bytes in = bytes_of(buffer_slice(&codec->scratch));
    if (!whole)
        bytes_fail(&in);
    return in;
}

void journal_state_free(struct journal_state *state) {
    free(state->note);
    free(state->gap);
    free(state->refused);
    free(state->accepted);
    *state = (struct journal_state){0};
}

static void put_optional(struct buffer *out, const char *text) {
    bytes_put_sized(out, slice_of(text ? text : ""));
}

static char *take_optional(struct bytes *in) {
    struct slice text = bytes_sized(in);
    return text.size ? text_copy_n(text.data, text.size) : NULL;
}

void state_pack(struct codec *codec, const struct journal_state *state, struct buffer *out) {
    struct buffer *plain = fresh_scratch(codec);
    bytes_put_varint(plain, state->identity);
    bytes_put_varint(plain, state->head);
    bytes_put_signed(plain, state->head_time);
    bytes_put_varint(plain, state->position);
    put_optional(plain, state->note);
    put_optional(plain, state->gap);
    put_optional(plain, state->refused);
    put_optional(plain, state->accepted);
    bytes_put_varint(plain, state->last_gap);
    bytes_put_varint(plain, state->times_rise_after);
    compress(codec, buffer_slice(plain), out);
}

bool state_unpack(struct codec *codec, struct slice packed, struct journal_state *state) {
    struct bytes in = unpack_to_scratch(codec, packed);
    state->identity = (uint32_t)bytes_varint(&in);
    state->head = bytes_varint(&in);
    state->head_time = bytes_signed(&in);
    state->position = bytes_varint(&in);
    state->note = take_optional(&in);
    state->gap = take_optional(&in);
    state->refused = take_optional(&in);
    state->accepted = take_optional(&in);
    if (bytes_left(&in)) {
        state->last_gap = bytes_varint(&in);
        state->times_rise_after = bytes_varint(&in);
    }
    return !in.failed;
}

void relation_pack(struct codec *codec, const struct relation *relation, struct buffer *out) {
    struct buffer *plain = fresh_scratch(codec);
    bytes_put_varint(plain, relation->id);
    relation_encode(relation, plain);
    compress(codec, buffer_slice(plain), out);
}

struct relation *relation_unpack(struct codec *codec, struct slice packed) {
    struct bytes in = unpack_to_scratch(codec, packed);
    uint64_t id = bytes_varint(&in);
    struct relation *relation = relation_decode(bytes_take(&in, bytes_left(&in)));
    if (relation)
        relation->id = (uint32_t)id;
    return relation;
}

void chunk_pack(struct codec *codec, struct chunk *chunk, struct buffer *out) {
    struct buffer *plain = &chunk->records;
    size_t records_size = plain->size;
    bytes_put_varint(plain, chunk->first_sequence);
    bytes_put_varint(plain, chunk->count);
    bytes_put_varint(plain, chunk->ops);
    for (size_t i = 0; i < chunk->relations.count; i++)
        bytes_put_varint(plain, chunk->relations.items[i]->id);
    bytes_put_fixed(plain, plain->size - records_size, TRAILER_SIZE_BYTES);
    compress(codec, buffer_slice(plain), out);
    plain->size = records_size;
}

/* Cuts `size` bytes off the end of what `plain` holds past `start`. */
static struct bytes cut_end(struct buffer *plain, size_t start, size_t size) {
    if (size > plain->size - start)
        return bytes_of((struct slice){0});
    plain->size -= size;
    return bytes_of((struct slice){plain->data + plain->size, size});
}

bool chunk_unpack(struct codec *codec, struct slice packed, relation_finder *find, void *data,
                  struct chunk_builder *builder, uint64_t *first_sequence) {
    struct buffer *plain = &builder->chunk.records;
    size_t start = plain->size;
    if (!decompress(codec, packed, plain))
        return false;
    struct bytes size = cut_end(plain, start, TRAILER_SIZE_BYTES);
    struct bytes trailer = cut_end(plain, start, bytes_u32(&size));
    *first_sequence = bytes_varint(&trailer);
    builder->chunk.count += bytes_varint(&trailer);
    builder->chunk.ops |= (unsigned)bytes_varint(&trailer);
    while (bytes_left(&trailer)) {
        struct relation *relation = find(data, bytes_varint(&trailer));
        if (!relation)
            return false;
        chunk_use_relation(builder, relation);
    }
    return !trailer.failed;
}
