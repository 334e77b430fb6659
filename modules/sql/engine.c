#include "modules/sql/engine.h"

enum { ROW_SIZE_WIDTH = 4 };

size_t sql_row_begin(struct sql_result *result) {
    bytes_put_fixed(&result->rows, 0, ROW_SIZE_WIDTH);
    return result->rows.size;
}

struct error *sql_row_end(const struct sql_request *request, struct sql_result *result,
                          size_t begun) {
    if (request->reducer.reduce)
        request->reducer.reduce(&result->rows, begun, request->reducer.arguments);
    size_t end = result->rows.size;
    if (end > request->result_limit || end - begun > UINT32_MAX)
        return error_with_code(error_new(ERROR_INVALID,
                                         "the result is larger than the script's memory limit; "
                                         "read it in pages, or raise memory_limit"),
                               "RESULT_TOO_LARGE");
    result->rows.size = begun - ROW_SIZE_WIDTH;
    bytes_put_fixed(&result->rows, end - begun, ROW_SIZE_WIDTH);
    result->rows.size = end;
    result->row_count++;
    return NULL;
}

void sql_result_free(struct sql_result *result) {
    relation_release(result->relation);
    buffer_free(&result->rows);
    *result = (struct sql_result){0};
}

void sql_request_free(struct sql_request *request) {
    for (size_t i = 0; i < request->step_count; i++)
        sql_request_free(&request->steps[i]);
    free(request->steps);
    free(request->text);
    free(request->columns);
    free(request->stalled_sessions);
    buffer_free(&request->params);
}

struct error *sql_blame_step(struct error *error, size_t step) {
    if (!error)
        return NULL;
    char *number = text_format("%zu", step + 1);
    error = error_with(error, "step", number);
    free(number);
    return error;
}

struct error *sql_ended_early(void) {
    return error_new(ERROR_INVALID, "an earlier step has ended the transaction");
}

struct error *sql_check_param_count(const struct sql_request *request, size_t used) {
    if (request->param_count <= used)
        return NULL;
    return error_new(ERROR_INVALID, "the statement takes %zu parameters, but got %zu", used,
                     request->param_count);
}
