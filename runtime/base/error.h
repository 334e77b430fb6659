/* The one error shape, in C and in Lua. A function that can fail returns `struct error *`: NULL on
 * success, or an error that the caller now owns. Callers branch on `kind` and `code`, never on the
 * message. Any thread may use these. */
#pragma once

#include <stdbool.h>

#include "runtime/base/memory.h"

enum error_kind {
    ERROR_UNKNOWN,
    ERROR_INVALID,
    ERROR_NOT_FOUND,
    ERROR_UNAVAILABLE,
    ERROR_PERMISSION_DENIED,
    ERROR_INTERNAL,
    ERROR_TIMEOUT,
    ERROR_CONFLICT,
    ERROR_CANCELED,
    ERROR_ALREADY_EXISTS,
    ERROR_RATE_LIMITED,
    ERROR_KIND_COUNT,
};

struct error_detail {
    char *name;
    char *value;
};

struct error {
    enum error_kind kind;
    bool retryable; /* at first: whether the kind is UNAVAILABLE, TIMEOUT or RATE_LIMITED */
    char *message;
    struct error_detail *details;
    size_t detail_count;
};

#define MUST_CHECK __attribute__((warn_unused_result))

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        struct error *try_error = (call);                                                          \
        if (try_error)                                                                             \
            return try_error;                                                                      \
    } while (0)

struct error *error_new(enum error_kind kind, const char *format, ...) PRINTF_LIKE(2)
    __attribute__((returns_nonnull));
/* "<message>: <what errno says>", of the kind that fits errno. */
struct error *error_from_errno(const char *format, ...) PRINTF_LIKE(1)
    __attribute__((returns_nonnull));

/* These three change `error` and return it; they pass NULL through. */
struct error *error_wrap(struct error *error, const char *format, ...) PRINTF_LIKE(2);
struct error *error_with(struct error *error, const char *name, const char *value);
/* Sets the detail `code`, a name in capitals such as CURSOR_EXPIRED. */
struct error *error_with_code(struct error *error, const char *code);

/* These accept NULL. */
const char *error_detail(const struct error *error, const char *name);
bool error_has_code(const struct error *error, const char *code);
struct error *error_copy(const struct error *error);
void error_free(struct error *error);

/* "NOT_FOUND" for ERROR_NOT_FOUND. */
const char *error_kind_name(enum error_kind kind);
bool error_kind_is_retryable(enum error_kind kind);
