/* What the routes ask of the host as a whole. native.d.lua describes each function. */
#include "consumers/feed/subscriber.h"
#include "consumers/subscription/operate.h"
#include "runtime/base/codes.h"
#include "runtime/control/control.h"
#include "runtime/entry/host.h"
#include "runtime/script/binding.h"
#include "server/api/exchange.h"
#include "server/api/monitor.h"
#include "server/api/samples.h"

static int find_operator(lua_State *L) {
    const struct http_request *request = exchange_check(L)->request;
    struct token given;
    exchange_try(L, token_of_request(request, &given));
    CONFIG_EACH (key, config_get(request->server->config, "operators")) {
        struct token token = token_of(config_text(key, "token"));
        if (token_equal(&token, &given)) {
            lua_pushstring(L, config_text(key, "id"));
            lua_pushboolean(L, config_flag(key, "read_only"));
            return 2;
        }
    }
    return 0;
}

static void on_controlled(void *data, struct slice output, struct error *error) {
    struct exchange *exchange = data;
    buffer_put(&exchange->output, output.data, output.size);
    exchange_settle(exchange, error);
}

/* The name and the actor stay on the task's stack while it waits. */
static int run_control(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    const char *name = binding_check_text(L, 2), *actor = binding_check_text(L, 4);
    cJSON *params = exchange_to_tree(L, 3);
    cJSON_Delete(exchange->params);
    exchange->params = params;
    control_run(&(struct control_request){
        .name = name,
        .params = params,
        .actor = actor,
        .even_if_busy = text_has_prefix(name, "subscription "),
        .done = on_controlled,
        .data = exchange,
    });
    return exchange_await(L);
}

static void write_subscription(struct json_writer *json, const struct subscription *subscription) {
    const struct subscription_options *options = subscription_info(subscription).options;
    json_key(json, slice_of(options->id));
    json_open(json, '{');
    json_text_field(json, "from", options->from->id);
    if (feed_of(options->from))
        json_text_field(json, "site_id", subscription_site(subscription));
    if (subscriber_of(subscription))
        json_text_field(json, "name", subscription_name(subscription));
    json_close(json, '}');
}

static int get_topology(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    struct json_writer json = {.out = &exchange->output};
    const struct entry *entry;
    json_open(&json, '{');
    JSON_KEY(&json, "entries");
    json_open(&json, '{');
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        json_key(&json, slice_of(entry->id));
        json_open(&json, '{');
        json_text_field(&json, "name", entry->name);
        if (config_text(entry->config, "from"))
            json_text_field(&json, "from", config_text(entry->config, "from"));
        if (config_text(entry->config, "use"))
            json_text_field(&json, "connector", config_text(entry->config, "use"));
        json_close(&json, '}');
    }
    json_close(&json, '}');
    JSON_KEY(&json, "subscriptions");
    json_open(&json, '{');
    for (struct subscription *each = NULL; (each = subscription_next(each));)
        write_subscription(&json, each);
    json_close(&json, '}');
    JSON_KEY(&json, "rates");
    samples_write_rates(&json);
    json_close(&json, '}');
    return exchange_push_output(L, exchange);
}

static int get_history(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    samples_write(&(struct json_writer){.out = &exchange->output}, binding_check_text(L, 2),
                  (int)((uint64_t)luaL_checkinteger(L, 3) % SAMPLE_RESOLUTIONS));
    return exchange_push_output(L, exchange);
}

static void on_measured(void *data, uint64_t items, int64_t behind_ms) {
    struct exchange *exchange = data;
    buffer_printf(&exchange->output, "{\"events\":%llu,\"behind_ms\":%lld}",
                  (unsigned long long)items, (long long)behind_ms);
    exchange_settle(exchange, NULL);
}

static int measure(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    struct subscription *subscription = subscription_find(binding_check_text(L, 2));
    if (!subscription)
        return 0;
    subscription_measure(subscription, on_measured, exchange);
    return exchange_await(L);
}

static int is_healthy(lua_State *L) {
    lua_pushboolean(L, monitor_is_healthy());
    return 1;
}

static int leads(lua_State *L) {
    lua_pushboolean(L, host_role() == HOST_LEADER);
    lua_pushboolean(L, host_is_serving());
    return 2;
}

static int get_metrics(lua_State *L) {
    struct exchange *exchange = exchange_check(L);
    monitor_write_metrics(&exchange->output);
    exchange_settle(exchange, NULL);
    return exchange_await(L);
}

static int is_time(lua_State *L) {
    int64_t time_us;
    lua_pushboolean(L, clock_parse(binding_check_text(L, 1), &time_us));
    return 1;
}

static int to_milliseconds(lua_State *L) {
    int64_t duration_us;
    if (!clock_parse_duration(binding_check_text(L, 1), &duration_us))
        return 0;
    lua_pushinteger(L, duration_us / 1000);
    return 1;
}

static int list_error_codes(lua_State *L) {
    lua_newtable(L);
    for (int i = 0; error_codes[i].name; i++) {
        lua_newtable(L);
        binding_set_text(L, "name", error_codes[i].name);
        binding_set_text(L, "meaning", error_codes[i].meaning);
        lua_pushinteger(L, error_codes[i].http_status);
        lua_setfield(L, -2, "http_status");
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
}

const luaL_Reg host_functions[] = {
    {"error_codes", list_error_codes},
    {"milliseconds", to_milliseconds},
    {"operator", find_operator},
    {"control", run_control},
    {"topology", get_topology},
    {"history", get_history},
    {"measure", measure},
    {"is_healthy", is_healthy},
    {"leads", leads},
    {"metrics", get_metrics},
    {"is_time", is_time},
    {NULL, NULL},
};
