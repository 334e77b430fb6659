#include "server/mcp/rpc.h"

#include <errno.h>
#include <unistd.h>

#include "runtime/base/file.h"
#include "runtime/entry/config.h"
#include "runtime/loop/loop.h"

enum { MAX_LINE = 1 << 20, MAX_BATCH = 64, MAX_HELD_BYTES = 64 << 20, CHUNK_SIZE = 64 << 10 };

struct rpc_batch {
    struct buffer answers;
    size_t holds;
};

static struct {
    void (*handle)(const struct rpc_message *message);
    void (*ended)(void);
    uv_fs_t read;
    char chunk[CHUNK_SIZE];
    struct buffer line;
    bool oversized; /* the line has been refused, and the rest of it is dropped */
    struct buffer out;
    struct json_writer json;
    struct rpc_batch *batch; /* takes the answers, unless NULL */
    const char *id;          /* of the answer in `out` */
    size_t held_bytes;       /* in all batches */
    bool output_ended;
    struct error *error;
} rpc;

/* Output */

static struct json_writer *begin(const char *id, const char *member) {
    buffer_printf(&rpc.out, "{\"jsonrpc\":\"2.0\",\"id\":%s,\"%s\":{", id ? id : "null", member);
    rpc.id = id;
    rpc.json = (struct json_writer){.out = &rpc.out};
    return &rpc.json;
}

struct json_writer *rpc_begin_result(const char *id) {
    return begin(id, "result");
}

static void write_line(struct buffer *line) {
    buffer_put_byte(line, '\n');
    if (!rpc.output_ended && !file_write_all(STDOUT_FILENO, buffer_slice(line))) {
        rpc.output_ended = true;
        if (!file_reader_left(errno) && !rpc.error)
            rpc.error = error_from_errno("cannot write the output");
    }
}

static void begin_refusal(const char *id, enum rpc_code code, const char *message) {
    struct json_writer *json = begin(id, "error");
    json_integer_field(json, "code", code);
    json_text_field(json, "message", message);
}

void rpc_send(void) {
    if (rpc.batch && rpc.held_bytes + rpc.out.size > MAX_HELD_BYTES) {
        buffer_clear(&rpc.out);
        begin_refusal(
            rpc.id, RPC_INVALID_REQUEST,
            "the answers to batches pass 64 MiB, so this one is lost; send such calls alone");
    }
    buffer_put_text(&rpc.out, "}}");
    if (rpc.batch) {
        buffer_put_byte(&rpc.batch->answers, rpc.batch->answers.size ? ',' : '[');
        buffer_put(&rpc.batch->answers, rpc.out.data, rpc.out.size);
        rpc.held_bytes += 1 + rpc.out.size;
    } else {
        write_line(&rpc.out);
    }
    buffer_clear(&rpc.out);
}

struct rpc_batch *rpc_hold(void) {
    if (rpc.batch)
        rpc.batch->holds++;
    return rpc.batch;
}

void rpc_release(struct rpc_batch *batch) {
    if (!batch || --batch->holds)
        return;
    rpc.held_bytes -= batch->answers.size;
    if (batch->answers.size) {
        buffer_put_byte(&batch->answers, ']');
        write_line(&batch->answers);
    }
    buffer_free(&batch->answers);
    free(batch);
}

void rpc_resume(struct rpc_batch *batch) {
    rpc.batch = batch;
}

void rpc_refuse(const char *id, enum rpc_code code, const char *message) {
    begin_refusal(id, code, message);
    rpc_send();
}

char *rpc_id(const cJSON *value) {
    if (!cJSON_IsString(value) && !json_as_double(value, &(double){0}))
        return NULL;
    struct buffer text = {0};
    json_tree(&(struct json_writer){.out = &text}, value);
    return buffer_take(&text);
}

/* Input */

static const char *find_problem(const cJSON *tree, const struct rpc_message *message) {
    const char *version = json_get_text(tree, "jsonrpc");
    if (!cJSON_IsObject(tree))
        return "a message is a JSON object";
    if (!version || strcmp(version, "2.0") != 0)
        return "jsonrpc must be \"2.0\"";
    if (!message->id && json_get(tree, "id"))
        return "id must be a string or a number";
    if (!message->method)
        return "method must be a string";
    if (message->params && !cJSON_IsObject(message->params))
        return "params must be an object";
    return NULL;
}

static void take_message(const cJSON *tree) {
    /* Answering an answer could go on for ever. */
    if (json_get(tree, "result") || json_get(tree, "error"))
        return;
    char *id = rpc_id(json_get(tree, "id"));
    struct rpc_message message = {id, json_get_text(tree, "method"), json_get(tree, "params")};
    const char *problem = find_problem(tree, &message);
    if (problem)
        rpc_refuse(id, RPC_INVALID_REQUEST, problem);
    else
        rpc.handle(&message);
    free(id);
}

static void take_batch(const cJSON *messages) {
    if (!messages->child || cJSON_GetArraySize(messages) > MAX_BATCH) {
        rpc_refuse(NULL, RPC_INVALID_REQUEST, "a batch has 1 to 64 messages");
        return;
    }
    rpc_resume(memory_alloc(sizeof *rpc.batch));
    struct rpc_batch *batch = rpc_hold();
    CONFIG_EACH (message, messages) {
        take_message(message);
    }
    rpc_resume(NULL);
    rpc_release(batch);
}

static void end_line(void) {
    bool blank = strspn(buffer_text(&rpc.line), " \t\r") == rpc.line.size;
    if (!blank && !rpc.oversized && !rpc.output_ended) {
        cJSON *tree = NULL;
        struct error *error = json_parse(slice_without_bom(buffer_slice(&rpc.line)), &tree);
        if (error)
            rpc_refuse(NULL, RPC_PARSE_ERROR, error->message);
        else if (cJSON_IsArray(tree))
            take_batch(tree);
        else
            take_message(tree);
        error_free(error);
        cJSON_Delete(tree);
    }
    buffer_clear(&rpc.line);
    rpc.oversized = false;
}

static void extend_line(const char *data, size_t size) {
    if (rpc.oversized)
        return;
    rpc.oversized = size > MAX_LINE - rpc.line.size;
    if (rpc.oversized)
        rpc_refuse(NULL, RPC_INVALID_REQUEST, "the line is longer than the limit of 1 MiB");
    else
        buffer_put(&rpc.line, data, size);
}

static void on_read(uv_fs_t *request);

/* On a thread of the pool, since stdin may be a file, which cannot be polled. */
static void read_more(void) {
    uv_buf_t room = uv_buf_init(rpc.chunk, sizeof rpc.chunk);
    uv_fs_read(loop_get(), &rpc.read, STDIN_FILENO, &room, 1, -1, on_read);
}

static void on_read(uv_fs_t *request) {
    ssize_t size = request->result;
    uv_fs_req_cleanup(request);
    if (size <= 0) {
        end_line();
        if (size < 0 && !rpc.error)
            rpc.error =
                error_new(ERROR_UNAVAILABLE, "cannot read the input: %s", uv_strerror((int)size));
        rpc.ended();
        return;
    }
    const char *at = rpc.chunk, *end = at + size;
    for (const char *newline; (newline = memchr(at, '\n', (size_t)(end - at))); at = newline + 1) {
        extend_line(at, (size_t)(newline - at));
        end_line();
    }
    extend_line(at, (size_t)(end - at));
    if (rpc.output_ended)
        rpc.ended();
    else
        read_more();
}

struct error *rpc_serve(void (*handle)(const struct rpc_message *message), void (*ended)(void)) {
    rpc.handle = handle;
    rpc.ended = ended;
    loop_init();
    read_more();
    if (!loop_run() && !rpc.error)
        rpc.error = error_new(ERROR_INTERNAL, "the loop did not close");
    buffer_free(&rpc.line);
    buffer_free(&rpc.out);
    return rpc.error;
}
