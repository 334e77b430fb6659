/* require("compress"): gzip on zlib, and zstd. The work is done in short steps, and the task gives
 * way between them, so that a large input holds up nothing else. */
#include "runtime/entry/module.h"

#define ZLIB_CONST
#include <sys/param.h>
#include <zlib.h>
#include <zstd.h>

#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/script.h"
#include "runtime/script/task.h"

#define CODER_CLASS "compression"

enum {
    STEP_SIZE = 64 << 10,
    DEFAULT_LIMIT = 64 << 20,
    MAX_LEVEL = 9, /* zstd's higher levels can spend a long time on one step */
    GZIP_WINDOW = MAX_WBITS + 16,
    GZIP_MEMORY_LEVEL = 8,
};

struct coder {
    /* Takes from `in`, which is a part of `input`, and adds to `out`. Sets `at_end` if the output
     * stands at the end of a frame, and gives the library's message if the input is damaged. */
    const char *(*step)(struct coder *coder, ZSTD_inBuffer *in, ZSTD_outBuffer *out);
    struct slice input; /* what is left of it */
    struct buffer output;
    size_t limit;
    bool at_end;

    z_stream gzip;
    int (*end_gzip)(z_stream *gzip);
    ZSTD_CCtx *zstd_encoder;
    ZSTD_DCtx *zstd_decoder;
};

static int release(lua_State *L) {
    struct coder *coder = lua_touserdata(L, 1);
    if (coder->end_gzip)
        coder->end_gzip(&coder->gzip);
    ZSTD_freeCCtx(coder->zstd_encoder);
    ZSTD_freeDCtx(coder->zstd_decoder);
    buffer_free(&coder->output);
    *coder = (struct coder){0};
    return 0;
}

static const char *step_zlib(struct coder *coder, int (*code)(z_stream *gzip, int flush), int flush,
                             ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    z_stream *gzip = &coder->gzip;
    gzip->next_in = in->src;
    gzip->avail_in = (uInt)in->size;
    gzip->next_out = out->dst;
    gzip->avail_out = (uInt)out->size;
    int status = code(gzip, flush);
    in->pos = in->size - gzip->avail_in;
    out->pos = out->size - gzip->avail_out;
    coder->at_end = status == Z_STREAM_END;
    if (status == Z_OK || status == Z_STREAM_END || status == Z_BUF_ERROR)
        return NULL;
    return gzip->msg ? gzip->msg : zError(status);
}

static const char *step_gzip_encode(struct coder *coder, ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    return step_zlib(coder, deflate, in->size == coder->input.size ? Z_FINISH : Z_NO_FLUSH, in,
                     out);
}

/* A gzip file may be several members in a row. */
static const char *step_gzip_decode(struct coder *coder, ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    if (coder->at_end)
        inflateReset(&coder->gzip);
    return step_zlib(coder, inflate, Z_NO_FLUSH, in, out);
}

static const char *step_zstd_encode(struct coder *coder, ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    bool last = in->size == coder->input.size;
    size_t left =
        ZSTD_compressStream2(coder->zstd_encoder, out, in, last ? ZSTD_e_end : ZSTD_e_continue);
    coder->at_end = last && left == 0;
    return ZSTD_isError(left) ? ZSTD_getErrorName(left) : NULL;
}

static const char *step_zstd_decode(struct coder *coder, ZSTD_inBuffer *in, ZSTD_outBuffer *out) {
    size_t left = ZSTD_decompressStream(coder->zstd_decoder, out, in);
    coder->at_end = left == 0;
    return ZSTD_isError(left) ? ZSTD_getErrorName(left) : NULL;
}

static struct error *take_step(struct coder *coder) {
    ZSTD_inBuffer in = {coder->input.data, MIN(coder->input.size, (size_t)STEP_SIZE), 0};
    ZSTD_outBuffer out = {buffer_reserve(&coder->output, STEP_SIZE), STEP_SIZE, 0};
    const char *problem = coder->step(coder, &in, &out);
    if (!problem && !in.pos && !out.pos && !coder->at_end)
        problem = "it ends too soon";
    if (problem)
        return error_new(ERROR_INVALID, "the compressed data is damaged: %s", problem);
    coder->input = (struct slice){coder->input.data + in.pos, coder->input.size - in.pos};
    coder->output.size += out.pos;
    if (coder->output.size > coder->limit)
        return error_new(ERROR_INVALID, "the result is larger than %zu bytes", coder->limit);
    return NULL;
}

static int run(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct coder *coder = (struct coder *)context;
    while (!coder->at_end || coder->input.size) {
        struct error *error = take_step(coder);
        if (error)
            return errors_fail(L, error);
        if (task_should_give_way(L))
            return task_give_way(L, context, run);
    }
    binding_push_bytes(L, buffer_slice(&coder->output));
    return 1;
}

/* The coder's memory is outside the script's heap, so it is closed as the call returns. */
static struct coder *push_coder(lua_State *L, size_t limit) {
    struct slice input = binding_check_bytes(L, 1);
    struct coder *coder = binding_push_object(L, CODER_CLASS, sizeof *coder, 0);
    lua_toclose(L, -1);
    coder->input = input;
    coder->limit = MIN(limit, script_memory_limit(script_of(L)));
    return coder;
}

static int check_level(lua_State *L, int usual) {
    lua_Integer level = luaL_optinteger(L, 2, usual);
    luaL_argcheck(L, level >= 1 && level <= MAX_LEVEL, 2, "the level must be from 1 to 9");
    return (int)level;
}

static size_t check_limit(lua_State *L) {
    lua_Integer limit = luaL_optinteger(L, 2, DEFAULT_LIMIT);
    luaL_argcheck(L, limit >= 0, 2, "the limit cannot be negative");
    return (size_t)limit;
}

static int start(lua_State *L, struct coder *coder, bool created) {
    return created ? run(L, LUA_OK, (lua_KContext)coder) : luaL_error(L, "not enough memory");
}

static int gzip_encode(lua_State *L) {
    int level = check_level(L, 6);
    struct coder *coder = push_coder(L, SIZE_MAX);
    coder->step = step_gzip_encode;
    coder->end_gzip = deflateEnd;
    int status = deflateInit2(&coder->gzip, level, Z_DEFLATED, GZIP_WINDOW, GZIP_MEMORY_LEVEL,
                              Z_DEFAULT_STRATEGY);
    return start(L, coder, status == Z_OK);
}

static int gzip_decode(lua_State *L) {
    struct coder *coder = push_coder(L, check_limit(L));
    coder->step = step_gzip_decode;
    coder->end_gzip = inflateEnd;
    return start(L, coder, inflateInit2(&coder->gzip, GZIP_WINDOW) == Z_OK);
}

static int zstd_encode(lua_State *L) {
    int level = check_level(L, ZSTD_CLEVEL_DEFAULT);
    struct coder *coder = push_coder(L, SIZE_MAX);
    coder->step = step_zstd_encode;
    ZSTD_CCtx *encoder = coder->zstd_encoder = ZSTD_createCCtx();
    if (encoder) {
        ZSTD_CCtx_setParameter(encoder, ZSTD_c_compressionLevel, level);
        ZSTD_CCtx_setParameter(encoder, ZSTD_c_checksumFlag, 1);
        ZSTD_CCtx_setPledgedSrcSize(encoder, coder->input.size);
    }
    return start(L, coder, encoder);
}

static int zstd_decode(lua_State *L) {
    struct coder *coder = push_coder(L, check_limit(L));
    coder->step = step_zstd_decode;
    coder->zstd_decoder = ZSTD_createDCtx();
    return start(L, coder, coder->zstd_decoder);
}

static int open_compress(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__gc", release}, {"__close", release}, {NULL, NULL}};
    static const luaL_Reg gzip[] = {{"encode", gzip_encode}, {"decode", gzip_decode}, {NULL, NULL}};
    static const luaL_Reg zstd[] = {{"encode", zstd_encode}, {"decode", zstd_decode}, {NULL, NULL}};
    binding_define(L, CODER_CLASS, NULL, metamethods);
    lua_newtable(L);
    luaL_newlib(L, gzip);
    lua_setfield(L, -2, "gzip");
    luaL_newlib(L, zstd);
    lua_setfield(L, -2, "zstd");
    return 1;
}

const struct module compress_module = {.name = "compress", .open = open_compress};
