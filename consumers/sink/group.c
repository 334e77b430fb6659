#include "consumers/sink/group.h"

#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/task.h"

/* A call of ctx.rewind. It lives on the stack of its task, as does the text of its offsets. */
struct rewinding {
    struct input_rewind rewind;
    struct task *task;
    struct error *error;
};

static struct input *check_input(lua_State *L) {
    struct subscription *const *subscription = lua_touserdata(L, lua_upvalueindex(1));
    struct input *input = *subscription ? subscription_input(*subscription) : NULL;
    if (!input)
        errors_raise(L, error_new(ERROR_UNAVAILABLE, "the sink has left its group"));
    return input;
}

static int context_offsets(lua_State *L) {
    /* It is not the call's own, because pushing the text may raise. Only the loop runs Lua. */
    static struct buffer text;
    struct input *input = check_input(L);
    text.size = 0;
    input->write_offsets(input, &text);
    binding_push_bytes(L, buffer_slice(&text));
    return 1;
}

static void on_rewound(struct input_rewind *rewind, struct error *error) {
    struct rewinding *rewinding = CONTAINER_OF(rewind, struct rewinding, rewind);
    rewinding->error = error;
    task_wake(rewinding->task);
}

static void cancel_rewind(void *operation) {
    struct rewinding *rewinding = operation;
    list_remove(&rewinding->rewind.link);
    error_free(rewinding->error);
}

static int finish_rewind(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct rewinding *rewinding = (struct rewinding *)context;
    if (rewinding->error)
        return errors_fail(L, rewinding->error);
    lua_pushboolean(L, true);
    return 1;
}

static int context_rewind(lua_State *L) {
    const char *offsets = binding_check_text(L, 1);
    struct task *task = task_may_wait(L);
    struct rewinding *rewinding = lua_newuserdatauv(L, sizeof *rewinding, 0);
    *rewinding = (struct rewinding){{.offsets = offsets, .done = on_rewound}, .task = task};
    struct input *input = check_input(L);
    struct error *error = input->rewind(input, &rewinding->rewind);
    return error ? errors_fail(L, error) : task_wait(L, cancel_rewind, rewinding, finish_rewind);
}

void group_set_context(lua_State *L, struct subscription *const *subscription) {
    static const luaL_Reg functions[] = {
        {"offsets", context_offsets}, {"rewind", context_rewind}, {NULL, NULL}};
    const struct input *input = *subscription ? subscription_input(*subscription) : NULL;
    if (!input)
        return;
    binding_set_text(L, "group_id", subscription_info(*subscription).options->group_id);
    binding_set_integer(L, "assignment", (lua_Integer)input->assignment);
    lua_pushlightuserdata(L, (void *)subscription);
    luaL_setfuncs(L, functions, 1);
}
