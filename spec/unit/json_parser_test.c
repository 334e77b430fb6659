/* JSON trees keep every digit and byte. */
#undef NDEBUG
#include <assert.h>

#include "runtime/json/parser.h"

static cJSON *parse(const char *text) {
    cJSON *tree;
    struct error *error = json_parse(slice_of(text), &tree);
    assert(!error == (tree != NULL));
    error_free(error);
    return tree;
}

static void integers_are_exact(void) {
    cJSON *tree = parse("[9007199254740993, -9223372036854775808, 1e3, 9223372036854775808, 1.5]");
    int64_t value;
    assert(json_as_integer(cJSON_GetArrayItem(tree, 0), &value) && value == 9007199254740993);
    assert(json_as_integer(cJSON_GetArrayItem(tree, 1), &value) && value == INT64_MIN);
    assert(json_as_integer(cJSON_GetArrayItem(tree, 2), &value) && value == 1000);
    assert(!json_as_integer(cJSON_GetArrayItem(tree, 3), &value));
    assert(!json_as_integer(cJSON_GetArrayItem(tree, 4), &value));
    assert(strcmp(cJSON_GetArrayItem(tree, 3)->valuestring, "9223372036854775808") == 0);
    cJSON_Delete(tree);
}

static void a_nul_never_cuts_a_string(void) {
    cJSON *tree = parse("\"admin\\u0000guest\"");
    assert(!cJSON_GetStringValue(tree));
    assert(cJSON_IsRaw(tree) && strcmp(tree->valuestring, "\"admin\\u0000guest\"") == 0);
    assert(!parse("{\"admin\\u0000guest\": 1}"));
    cJSON_Delete(tree);
}

static void a_copy_is_written_as_it_was_read(void) {
    const char *text = "{\"a\":[1.10,12345678901234567890123,\"\\u0000\",null,true],\"\":{}}";
    cJSON *tree = parse(text), *copy = cJSON_Duplicate(tree, true);
    struct buffer out = {0};
    json_tree(&(struct json_writer){.out = &out}, copy);
    assert(strcmp(buffer_text(&out), text) == 0);
    buffer_free(&out);
    cJSON_Delete(tree);
    cJSON_Delete(copy);
}

static void numbers_keep_their_numerals(void) {
    const char *text = "[0,-0,7,-7,1.5,1.0,1e3,0.1,9007199254740991,9007199254740992,1e+20,1e999]";
    cJSON *tree = parse(text);
    struct buffer out = {0};
    json_tree(&(struct json_writer){.out = &out}, tree);
    assert(strcmp(buffer_text(&out), text) == 0);
    double number;
    int64_t integer;
    for (const cJSON *item = tree->child; item; item = item->next)
        assert(json_as_double(item, &number) && !cJSON_IsNumber(item) == !!item->valuestring);
    assert(json_as_double(cJSON_GetArrayItem(tree, 6), &number) && number == 1000);
    assert(json_as_integer(cJSON_GetArrayItem(tree, 9), &integer) && integer == INT64_C(1) << 53);
    buffer_free(&out);
    cJSON_Delete(tree);
}

static void limits_are_refused(void) {
    char *text = memset(memory_alloc(JSON_MAX_SIZE + 2), '[', 2000);
    assert(!parse(text));
    memset(text, '1', JSON_MAX_SIZE + 1);
    assert(!parse(text));
    free(text);
    assert(!parse("{\"a\":") && !parse("[1] x") && !parse(""));
}

int main(void) {
    integers_are_exact();
    a_nul_never_cuts_a_string();
    a_copy_is_written_as_it_was_read();
    numbers_keep_their_numerals();
    limits_are_refused();
    return 0;
}
