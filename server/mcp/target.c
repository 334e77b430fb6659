#include "server/mcp/target.h"

#include <ctype.h>

#include "consumers/feed/feed.h"
#include "runtime/base/file.h"
#include "runtime/commands/client.h"
#include "runtime/entry/host.h"
#include "runtime/http/client.h"
#include "runtime/json/parser.h"

enum { MAX_TOKEN_FILE = 16 << 10 };

/* In the host */

static char *server_url(const struct entry *server) {
    static const struct {
        const char *any, *loopback;
    } wildcards[] = {{":", "127.0.0.1"}, {"0.0.0.0:", "127.0.0.1"}, {"[::]:", "[::1]"}};
    const char *scheme = config_get(server->config, "tls") ? "https" : "http";
    const char *listen = config_text(server->config, "listen");
    for (size_t i = 0; i < COUNT_OF(wildcards); i++)
        if (text_has_prefix(listen, wildcards[i].any))
            return text_format("%s://%s%s", scheme, wildcards[i].loopback, strrchr(listen, ':'));
    return text_format("%s://%s", scheme, listen);
}

static struct error *find_feed(const char *site, const struct feed **found) {
    const struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        const struct feed *feed = feed_of(entry);
        if (!feed || (site && strcmp(feed->site, site) != 0 && strcmp(feed->site, ALL_SITES) != 0))
            continue;
        if (*found && (!site || (*found)->server != feed->server))
            return usage_error("the host has several feeds; choose with %s",
                               site ? "--url" : "--site");
        *found = feed;
    }
    return *found ? NULL : usage_error("the host has no cdc.feed%s", site ? " for that site" : "");
}

void target_handle(struct control_call *call) {
    const struct feed *feed = NULL;
    struct error *error = find_feed(json_get_text(call->params, "site"), &feed);
    if (!error && feed) {
        struct buffer out = {0};
        struct json_writer json = {.out = &out};
        char *url = server_url(feed->server);
        json_open(&json, '{');
        json_text_field(&json, "url", url);
        json_text_field(&json, "site", strcmp(feed->site, ALL_SITES) != 0 ? feed->site : NULL);
        json_close(&json, '}');
        control_write(call, buffer_slice(&out));
        buffer_free(&out);
        free(url);
    }
    control_finish(call, error);
}

/* In the command */

static char *setting(const struct invocation *call, const char *option, const char *variable) {
    const char *text = json_get_text(call->params, option);
    if (!text)
        text = getenv(variable);
    return text && *text ? text_copy(text) : NULL;
}

static struct error *take_token(struct slice token, struct target *target) {
    for (token = slice_without_bom(token); token.size && isspace((unsigned char)*token.data);)
        token = (struct slice){token.data + 1, token.size - 1};
    while (token.size && isspace((unsigned char)token.data[token.size - 1]))
        token.size--;
    if (!token.size)
        return usage_error("there is no token; put one of the feed's api_keys in MOONTAIL_TOKEN, "
                           "or in the file that --token-file names");
    for (size_t i = 0; i < token.size; i++)
        if (iscntrl((unsigned char)token.data[i]))
            return usage_error("the token must be one line of UTF-8 text");
    target->authorization = text_format("Bearer %.*s", (int)token.size, token.data);
    return NULL;
}

static struct error *read_token(const struct invocation *call, struct target *target) {
    const char *path = json_get_text(call->params, "token-file"), *text = getenv("MOONTAIL_TOKEN");
    if (!path)
        return take_token(slice_of(text ? text : ""), target);
    struct buffer file = {0};
    struct error *error = error_with_code(file_read(path, MAX_TOKEN_FILE, &file), "USAGE");
    if (!error)
        error = take_token(buffer_slice(&file), target);
    buffer_free(&file);
    return error;
}

static struct error *ask_host(const struct invocation *call, struct target *target) {
    struct buffer text = {0};
    cJSON *params = cJSON_CreateObject(), *answer = NULL;
    if (target->site)
        cJSON_AddStringToObject(params, "site", target->site);
    struct error *error = control_ask(call->manifest, TARGET_REQUEST, params, &text);
    if (!error)
        error = json_parse(buffer_slice(&text), &answer);
    target->url = text_copy(json_get_text(answer, "url"));
    if (!target->site)
        target->site = text_copy(json_get_text(answer, "site"));
    cJSON_Delete(answer);
    cJSON_Delete(params);
    buffer_free(&text);
    return error_with_code(error_wrap(error, "without --url or MOONTAIL_URL"), "USAGE");
}

static struct error *tidy_url(char *url) {
    struct http_origin origin;
    TRY(error_with_code(http_origin_parse(url, &origin), "USAGE"));
    if (strpbrk(url, "?#"))
        return usage_error("the URL is the server's, such as http://127.0.0.1:8080, with no query");
    for (char *end = url + strlen(url); end[-1] == '/';)
        *--end = '\0';
    return NULL;
}

struct error *target_resolve(const struct invocation *call, struct target *target) {
    target->url = setting(call, "url", "MOONTAIL_URL");
    target->site = setting(call, "site", "MOONTAIL_SITE");
    TRY(read_token(call, target));
    if (!target->url)
        TRY(ask_host(call, target));
    if (!target->url || !target->site)
        return usage_error("name the site with --site or MOONTAIL_SITE");
    return tidy_url(target->url);
}

void target_free(struct target *target) {
    free(target->url);
    free(target->site);
    free(target->authorization);
}
