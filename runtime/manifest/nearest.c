#include "runtime/manifest/nearest.h"

#include <ctype.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>

enum { LONGEST_NAME = 160 };

static size_t edit_distance(const char *a, const char *b, size_t b_size) {
    size_t row[LONGEST_NAME + 1];
    for (size_t j = 0; j <= b_size; j++)
        row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= b_size; j++) {
            bool differs = tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]);
            size_t cost = MIN(diagonal + differs, MIN(row[j], row[j - 1]) + 1);
            diagonal = row[j];
            row[j] = cost;
        }
    }
    return row[b_size];
}

void nearest_offer(struct nearest *nearest, const char *name) {
    size_t typed_size = strlen(nearest->typed);
    size_t size = strlen(name);
    if (typed_size > LONGEST_NAME || size > LONGEST_NAME)
        return;
    size_t distance = edit_distance(nearest->typed, name, size);
    bool is_part = MIN(typed_size, size) >= 3 &&
                   (strcasestr(name, nearest->typed) || strcasestr(nearest->typed, name));
    bool is_close = distance <= 2 || distance <= typed_size / 4 || is_part;
    if (is_close && (!nearest->best || distance < nearest->distance)) {
        nearest->best = name;
        nearest->distance = distance;
    }
}
