/* Whatever the JSON parser accepts is well-formed, and is written as text that it accepts again. */
#include "runtime/json/parser.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    struct slice text = {(const char *)data, size};
    cJSON *tree;
    error_free(json_parse(text, &tree));
    if (!tree)
        return 0;
    struct buffer out = {0};
    json_tree(&(struct json_writer){.out = &out}, tree);
    if (!json_well_formed(slice_without_bom(text)) || !json_well_formed(buffer_slice(&out)))
        abort();
    buffer_free(&out);
    cJSON_Delete(tree);
    return 0;
}
