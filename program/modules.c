/* The one table through which the runtime knows the modules. */
#include "runtime/entry/module.h"

extern const struct module batch_module;
extern const struct module api_module;
extern const struct module builtin_module;
extern const struct module cdc_module;
extern const struct module compress_module;
extern const struct module crypto_module;
extern const struct module env_module;
extern const struct module feed_module;
extern const struct module fs_module;
extern const struct module http_client_module;
extern const struct module json_module;
extern const struct module kafka_module;
extern const struct module logger_module;
extern const struct module mcp_module;
extern const struct module pipeline_module;
extern const struct module projection_module;
extern const struct module sink_module;
extern const struct module socket_module;
extern const struct module sql_module;
extern const struct module subscription_module;
extern const struct module time_module;
extern const struct module verify_module;

// clang-format off
const struct module *const modules[] = {
    &batch_module,
    &builtin_module,
    &api_module,
    &pipeline_module,
    &cdc_module,
    &compress_module,
    &crypto_module,
    &env_module,
    &feed_module,
    &fs_module,
    &http_client_module,
    &json_module,
    &kafka_module,
    &logger_module,
    &mcp_module,
    &projection_module,
    &sink_module,
    &socket_module,
    &sql_module,
    &subscription_module,
    &time_module,
    &verify_module,
    NULL,
};
// clang-format on
