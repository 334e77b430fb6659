#include "runtime/base/memory.h"

#include <stdio.h>
#include <string.h>

static void *checked(void *memory) {
    if (!memory) {
        (void)fputs("moontail: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *memory_alloc(size_t size) {
    return checked(calloc(1, size ? size : 1));
}

void *memory_resize(void *memory, size_t count, size_t size) {
    return checked(reallocarray(memory, count ? count : 1, size));
}

char *text_copy(const char *text) {
    return text ? checked(strdup(text)) : NULL;
}

char *text_copy_n(const char *text, size_t size) {
    return checked(strndup(size ? text : "", size));
}

char *text_vformat(const char *format, va_list arguments) {
    char *text = NULL;
    return checked(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *text_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = text_vformat(format, arguments);
    va_end(arguments);
    return text;
}
