/* Channels and select. A send, a receive and a select are one operation on a list of cases. Its
 * stack starts with two slots for each case: the channel, and the value to send. A task that finds
 * the other side waiting moves the value between their stacks, and wakes it. */
#include "runtime/script/channel.h"

#include "runtime/script/binding.h"
#include "runtime/script/errors.h"
#include "runtime/script/task.h"

#define CHANNEL_CLASS "channel"
#define CASE_CLASS "channel case"

enum { MAX_CASES = 10000 };

/* A channel is a userdata. If it has a supplier, its user value is the supplier's owner. Otherwise
 * that is its queue, a table used as a ring. */
struct channel {
    const void *tag; /* channel_methods; cheaper to test than a metatable */
    struct channel_supplier *supplier;
    lua_Integer capacity;
    lua_Integer first;
    lua_Integer count;
    bool closed;
    struct list receivers;
    struct list senders;
};

enum operation { RECEIVE, SEND, SELECT, SELECT_OR_DEFAULT };

struct waiter {
    struct selection *selection;
    bool sends;
    struct list link;
};

/* One send, receive or select that may have to wait. It is a userdata on the task's stack, after
 * the cases' slots. */
struct selection {
    enum operation operation;
    struct task *task;
    lua_State *L;
    int chosen; /* the case that another task completed, or -1 */
    int count;
    struct waiter cases[];
};

static int channel_slot(int number) {
    return 2 * number + 1;
}

static struct channel *check_channel(lua_State *L, int index) {
    struct channel *channel = lua_touserdata(L, index);
    if (!channel || lua_rawlen(L, index) != sizeof *channel || channel->tag != channel_methods)
        luaL_typeerror(L, index, CHANNEL_CLASS);
    return channel;
}

static struct channel *push_channel(lua_State *L) {
    struct channel *channel = binding_push_object(L, CHANNEL_CLASS, sizeof *channel, 1);
    channel->tag = channel_methods;
    return channel;
}

/* Waiters */

static void withdraw(void *operation) {
    struct selection *selection = operation;
    for (int i = 0; i < selection->count; i++)
        list_remove(&selection->cases[i].link);
}

static struct waiter *first_waiter(struct list *waiters) {
    return list_empty(waiters) ? NULL : CONTAINER_OF(waiters->next, struct waiter, link);
}

static void wake(struct selection *selection) {
    withdraw(selection);
    task_wake(selection->task);
}

/* Wakes every waiter without completing a case, so that each tries its cases again. */
static void wake_all(struct list *waiters) {
    for (struct waiter *waiter; (waiter = first_waiter(waiters));)
        wake(waiter->selection);
}

/* Wakes a waiter whose case is done. Returns the slot of that case's value on its stack. */
static int complete(struct waiter *waiter) {
    struct selection *selection = waiter->selection;
    selection->chosen = (int)(waiter - selection->cases);
    wake(selection);
    return channel_slot(selection->chosen) + 1;
}

static void take_from(lua_State *L, struct waiter *sender) {
    lua_State *other = sender->selection->L;
    lua_pushvalue(other, complete(sender));
    lua_xmove(other, L, 1);
}

static void give_to(lua_State *L, struct waiter *receiver) {
    lua_State *other = receiver->selection->L;
    lua_xmove(L, other, 1);
    int slot = complete(receiver);
    lua_replace(other, slot);
}

/* One case, without waiting */

/* Pops a value into the queue of the channel at `slot`. */
static void enqueue(lua_State *L, int slot, struct channel *channel) {
    lua_getiuservalue(L, slot, 1);
    lua_insert(L, -2);
    lua_rawseti(L, -2, (channel->first + channel->count) % channel->capacity + 1);
    lua_pop(L, 1);
    channel->count++;
}

static void dequeue(lua_State *L, int slot, struct channel *channel) {
    lua_getiuservalue(L, slot, 1);
    lua_rawgeti(L, -1, channel->first + 1);
    lua_pushnil(L);
    lua_rawseti(L, -3, channel->first + 1);
    lua_remove(L, -2);
    channel->first = --channel->count ? (channel->first + 1) % channel->capacity : 0;
}

/* Leaves the value, if there is one, on top of the stack, and may leave more below it. */
static enum channel_pull try_receive(lua_State *L, int slot, struct channel *channel) {
    if (channel->supplier && !channel->closed) {
        lua_getiuservalue(L, slot, 1);
        return channel->supplier->pull(channel->supplier, L, lua_gettop(L));
    }
    struct waiter *sender = first_waiter(&channel->senders);
    if (channel->count > 0) {
        dequeue(L, slot, channel);
        if (sender) {
            take_from(L, sender);
            enqueue(L, slot, channel);
        }
    } else if (sender) {
        take_from(L, sender);
    } else {
        return channel->closed ? CHANNEL_CLOSED : CHANNEL_EMPTY;
    }
    return CHANNEL_VALUE;
}

static bool try_send(lua_State *L, int slot, struct channel *channel) {
    if (channel->supplier || channel->closed)
        errors_raise(L, error_new(ERROR_INVALID, "cannot send on a %s channel",
                                  channel->supplier ? "receive-only" : "closed"));
    struct waiter *receiver = first_waiter(&channel->receivers);
    if (!receiver && channel->count == channel->capacity)
        return false;
    lua_pushvalue(L, slot + 1);
    if (receiver)
        give_to(L, receiver);
    else
        enqueue(L, slot, channel);
    return true;
}

/* The operation */

/* The case's value is on top of the stack. */
static int push_results(lua_State *L, enum operation operation, int number, bool ok) {
    if (operation == RECEIVE || operation == SEND) {
        lua_pushboolean(L, ok);
        return operation == RECEIVE ? 2 : 1;
    }
    lua_createtable(L, 0, 3);
    lua_insert(L, -2);
    lua_setfield(L, -2, "value");
    lua_pushvalue(L, channel_slot(number));
    lua_setfield(L, -2, "channel");
    lua_pushboolean(L, ok);
    lua_setfield(L, -2, "ok");
    return 1;
}

/* Returns the count of results, or 0 if the case has to wait. */
static int try_case(lua_State *L, enum operation operation, int number, bool sends) {
    int slot = channel_slot(number);
    struct channel *channel = lua_touserdata(L, slot);
    if (sends) {
        if (!try_send(L, slot, channel))
            return 0;
        lua_pushvalue(L, slot + 1);
        return push_results(L, operation, number, true);
    }
    enum channel_pull pull = try_receive(L, slot, channel);
    if (pull == CHANNEL_CLOSED)
        lua_pushnil(L);
    return pull == CHANNEL_EMPTY ? 0 : push_results(L, operation, number, pull == CHANNEL_VALUE);
}

static struct selection *push_selection(lua_State *L, enum operation operation, int count) {
    size_t size = sizeof(struct selection) + (size_t)count * sizeof(struct waiter);
    struct selection *selection = memset(lua_newuserdatauv(L, size, 0), 0, size);
    *selection = (struct selection){.operation = operation, .L = L, .chosen = -1, .count = count};
    return selection;
}

static int run_selection(lua_State *L, int status, lua_KContext context);

static int wait_for_cases(lua_State *L, struct selection *selection) {
    selection->task = task_may_wait(L);
    for (int i = 0; i < selection->count; i++) {
        struct channel *channel = lua_touserdata(L, channel_slot(i));
        struct waiter *waiter = &selection->cases[i];
        waiter->selection = selection;
        list_append(waiter->sends ? &channel->senders : &channel->receivers, &waiter->link);
    }
    return task_wait(L, withdraw, selection, run_selection);
}

/* A busy channel must not hide the others, so the search starts at a case picked at random. */
static int first_case(int count) {
    static uint32_t state;
    state = state * 1664525 + 1013904223;
    return count > 1 ? (int)((state >> 16) % (uint32_t)count) : 0;
}

static int run_selection(lua_State *L, int status, lua_KContext context) {
    (void)status;
    struct selection *selection = (struct selection *)context;
    if (selection->chosen >= 0) {
        lua_pushvalue(L, channel_slot(selection->chosen) + 1);
        return push_results(L, selection->operation, selection->chosen, true);
    }
    if (task_should_give_way(L))
        return task_give_way(L, context, run_selection);
    int top = lua_gettop(L);
    for (int i = 0, first = first_case(selection->count); i < selection->count; i++) {
        int number = (first + i) % selection->count;
        int results = try_case(L, selection->operation, number, selection->cases[number].sends);
        if (results)
            return results;
        lua_settop(L, top);
    }
    if (selection->operation != SELECT_OR_DEFAULT)
        return wait_for_cases(L, selection);
    lua_createtable(L, 0, 1);
    lua_pushboolean(L, true);
    lua_setfield(L, -2, "default");
    return 1;
}

/* A send or a receive that need not wait allocates nothing. */
static int run_one_case(lua_State *L, enum operation operation) {
    check_channel(L, 1);
    lua_settop(L, 2);
    int results = task_should_give_way(L) ? 0 : try_case(L, operation, 0, operation == SEND);
    if (results)
        return results;
    lua_settop(L, 2);
    struct selection *selection = push_selection(L, operation, 1);
    selection->cases[0].sends = operation == SEND;
    return run_selection(L, LUA_OK, (lua_KContext)selection);
}

static int receive_value(lua_State *L) {
    return run_one_case(L, RECEIVE);
}

static int send_value(lua_State *L) {
    return run_one_case(L, SEND);
}

static int select_case(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_getfield(L, 1, "default");
    enum operation operation = lua_toboolean(L, -1) ? SELECT_OR_DEFAULT : SELECT;
    lua_settop(L, 1);
    luaL_argcheck(L, lua_rawlen(L, 1) <= MAX_CASES, 1, "more than 10000 cases");
    int count = (int)lua_rawlen(L, 1);
    luaL_argcheck(L, count > 0 || operation == SELECT_OR_DEFAULT, 1, "no cases");
    luaL_checkstack(L, 2 * count + LUA_MINSTACK, NULL);
    struct selection *selection = push_selection(L, operation, count);
    for (int i = 0; i < count; i++) {
        lua_rawgeti(L, 1, i + 1);
        const bool *sends = luaL_testudata(L, -1, CASE_CLASS);
        if (!sends)
            return luaL_error(L, "case %d is not from ch:case_receive() or ch:case_send()", i + 1);
        selection->cases[i].sends = *sends;
        lua_getiuservalue(L, -1, 1);
        lua_getiuservalue(L, -2, 2);
        lua_remove(L, -3);
    }
    lua_rotate(L, 1, -2);
    return run_selection(L, LUA_OK, (lua_KContext)selection);
}

static int push_case(lua_State *L, bool sends) {
    check_channel(L, 1);
    lua_settop(L, 2);
    *(bool *)binding_push_object(L, CASE_CLASS, sizeof sends, 2) = sends;
    lua_insert(L, 1);
    lua_setiuservalue(L, 1, 2);
    lua_setiuservalue(L, 1, 1);
    return 1;
}

static int case_receive(lua_State *L) {
    return push_case(L, false);
}

static int case_send(lua_State *L) {
    return push_case(L, true);
}

/* A channel's life */

static int new_channel(lua_State *L) {
    lua_Integer capacity = luaL_optinteger(L, 1, 0);
    luaL_argcheck(L, capacity >= 0, 1, "the size cannot be negative");
    push_channel(L)->capacity = capacity;
    lua_newtable(L);
    lua_setiuservalue(L, -2, 1);
    return 1;
}

static int close_channel(lua_State *L) {
    struct channel *channel = check_channel(L, 1);
    if (!channel->closed && channel->supplier && channel->supplier->close)
        channel->supplier->close(channel->supplier);
    channel->closed = true;
    wake_all(&channel->receivers);
    wake_all(&channel->senders);
    lua_pushboolean(L, true);
    return 1;
}

void channel_push_supplied(lua_State *L, struct channel_supplier *supplier, int owner) {
    owner = lua_absindex(L, owner);
    supplier->channel = push_channel(L);
    supplier->channel->supplier = supplier;
    lua_pushvalue(L, owner);
    lua_setiuservalue(L, -2, 1);
}

void channel_notify(struct channel_supplier *supplier) {
    if (supplier->channel)
        wake_all(&supplier->channel->receivers);
}

const luaL_Reg channel_methods[] = {
    {"receive", receive_value},     {"send", send_value},     {"close", close_channel},
    {"case_receive", case_receive}, {"case_send", case_send}, {NULL, NULL},
};

void channel_open(lua_State *L) {
    static const luaL_Reg metamethods[] = {{"__close", close_channel}, {NULL, NULL}};
    static const luaL_Reg functions[] = {
        {"new", new_channel}, {"select", select_case}, {NULL, NULL}};
    binding_define(L, CHANNEL_CLASS, channel_methods, metamethods);
    binding_define(L, CASE_CLASS, NULL, NULL);
    luaL_newlib(L, functions);
    lua_setglobal(L, "channel");
}
