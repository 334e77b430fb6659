#include "runtime/base/error.h"

#include <errno.h>
#include <string.h>

static struct error *error_create(enum error_kind kind, char *message) {
    struct error *error = memory_alloc(sizeof *error);
    error->kind = kind;
    error->retryable = error_kind_is_retryable(kind);
    error->message = message;
    return error;
}

static struct error *prefix_message(struct error *error, const char *format, va_list arguments) {
    char *prefix = text_vformat(format, arguments);
    char *message = text_format("%s: %s", prefix, error->message);
    free(prefix);
    free(error->message);
    error->message = message;
    return error;
}

struct error *error_new(enum error_kind kind, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    struct error *error = error_create(kind, text_vformat(format, arguments));
    va_end(arguments);
    return error;
}

static enum error_kind kind_of_errno(int number) {
    switch (number) {
    case ENOENT:
        return ERROR_NOT_FOUND;
    case EEXIST:
        return ERROR_ALREADY_EXISTS;
    case EACCES:
    case EPERM:
        return ERROR_PERMISSION_DENIED;
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ENAMETOOLONG:
        return ERROR_INVALID;
    default:
        return ERROR_UNAVAILABLE;
    }
}

struct error *error_from_errno(const char *format, ...) {
    int number = errno;
    struct error *error = error_create(kind_of_errno(number), text_copy(strerror(number)));
    va_list arguments;
    va_start(arguments, format);
    prefix_message(error, format, arguments);
    va_end(arguments);
    return error;
}

struct error *error_wrap(struct error *error, const char *format, ...) {
    if (!error)
        return NULL;
    va_list arguments;
    va_start(arguments, format);
    prefix_message(error, format, arguments);
    va_end(arguments);
    return error;
}

static struct error_detail *find_detail(const struct error *error, const char *name) {
    for (size_t i = 0; error && i < error->detail_count; i++)
        if (strcmp(error->details[i].name, name) == 0)
            return &error->details[i];
    return NULL;
}

struct error *error_with(struct error *error, const char *name, const char *value) {
    if (!error)
        return NULL;
    struct error_detail *detail = find_detail(error, name);
    if (!detail) {
        error->details = memory_resize(error->details, error->detail_count + 1, sizeof *detail);
        detail = &error->details[error->detail_count++];
        *detail = (struct error_detail){text_copy(name), NULL};
    }
    char *copy = text_copy(value);
    free(detail->value);
    detail->value = copy;
    return error;
}

struct error *error_with_code(struct error *error, const char *code) {
    return error_with(error, "code", code);
}

const char *error_detail(const struct error *error, const char *name) {
    const struct error_detail *detail = find_detail(error, name);
    return detail ? detail->value : NULL;
}

bool error_has_code(const struct error *error, const char *code) {
    const char *found = error_detail(error, "code");
    return found && strcmp(found, code) == 0;
}

struct error *error_copy(const struct error *error) {
    if (!error)
        return NULL;
    struct error *copy = error_create(error->kind, text_copy(error->message));
    copy->retryable = error->retryable;
    for (size_t i = 0; i < error->detail_count; i++)
        error_with(copy, error->details[i].name, error->details[i].value);
    return copy;
}

void error_free(struct error *error) {
    if (!error)
        return;
    for (size_t i = 0; i < error->detail_count; i++) {
        free(error->details[i].name);
        free(error->details[i].value);
    }
    free(error->details);
    free(error->message);
    free(error);
}

const char *error_kind_name(enum error_kind kind) {
    static const char *const names[ERROR_KIND_COUNT] = {
        "UNKNOWN", "INVALID",  "NOT_FOUND", "UNAVAILABLE",    "PERMISSION_DENIED", "INTERNAL",
        "TIMEOUT", "CONFLICT", "CANCELED",  "ALREADY_EXISTS", "RATE_LIMITED",
    };
    return names[kind];
}

bool error_kind_is_retryable(enum error_kind kind) {
    return kind == ERROR_UNAVAILABLE || kind == ERROR_TIMEOUT || kind == ERROR_RATE_LIMITED;
}
