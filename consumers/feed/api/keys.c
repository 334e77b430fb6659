#include "consumers/feed/api/keys.h"

#include "runtime/entry/host.h"
#include "runtime/http/reply.h"

#define MANAGE_ACTION "cdc:manage"

enum { MAX_SITE_SIZE = 255 };

static void grant(struct key *key, const char *capability) {
    bool admin = strcmp(capability, "admin") == 0;
    if (admin || strcmp(capability, MANAGE_ACTION) == 0)
        permissions_add(key->permissions, MANAGE_ACTION, "*");
    if (!admin && !text_has_prefix(capability, READ_ACTION))
        return;
    const char *suffix = admin ? "" : capability + strlen(READ_ACTION);
    permissions_add(key->permissions, READ_ACTION, *suffix ? suffix + 1 : "*");
    key->reads = true;
}

static void add_key(struct feed *feed, const cJSON *config, const char *site, const char *kind,
                    cJSON *capabilities) {
    struct key *key = memory_alloc(sizeof *key);
    *key = (struct key){.feed = feed, .site = site, .capabilities = capabilities};
    key->id = config_text(config, "id");
    key->actor = text_format("%s:%s", kind, key->id);
    key->permissions = permissions_create();
    key->token = token_of(config_text(config, "token"));
    CONFIG_EACH (capability, capabilities) {
        grant(key, capability->valuestring);
    }
    list_append(&feed->keys, &key->link);
}

void keys_create(struct feed *feed) {
    bool has_many_sites = strcmp(feed->site, ALL_SITES) == 0;
    CONFIG_EACH (config, config_get(feed->entry->config, "api_keys")) {
        add_key(feed, config, has_many_sites ? config_text(config, "site") : feed->site, "api_key",
                cJSON_Duplicate(config_get(config, "capabilities"), true));
    }
    CONFIG_EACH (config, config_get(feed->server->config, "operators")) {
        if (!config_flag(config, "read_only"))
            add_key(feed, config, feed->site, "operator",
                    cJSON_CreateStringArray((const char *[]){"admin"}, 1));
    }
}

void keys_destroy(struct feed *feed) {
    for (struct list *link; (link = list_pop(&feed->keys));) {
        permissions_destroy(KEY_OF(link)->permissions);
        cJSON_Delete(KEY_OF(link)->capabilities);
        free(KEY_OF(link)->actor);
        free(KEY_OF(link));
    }
}

/* What a token is to the feeds of one server. */
struct search {
    bool known;
    bool incomplete; /* a feed is being replaced, so its keys were not seen */
    bool operates_all;
    const struct key *for_site;
};

static void search_feed(const struct feed *feed, const struct token *token, const char *site,
                        struct search *search) {
    bool operates = false;
    LIST_EACH (link, &feed->keys) {
        const struct key *key = KEY_OF(link);
        if (!token_equal(&key->token, token))
            continue;
        search->known = true;
        operates |= strcmp(key->site, feed->site) == 0 && key_manages(key);
        if (strcmp(key->site, site) == 0 ||
            (!search->for_site && strcmp(key->site, ALL_SITES) == 0))
            search->for_site = key;
    }
    search->operates_all &= operates;
}

static struct error *search_keys(const struct http_request *request, const char *site,
                                 struct search *search) {
    /* An operator's token is a key of every feed, and two feeds may serve the same site. */
    const char *chosen = *site ? http_request_header(request, "X-Moontail-Feed") : NULL;
    struct token token;
    TRY(token_of_request(request, &token));
    *search = (struct search){.operates_all = true};
    const struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        const struct feed *feed = feed_of(entry);
        if (feed && feed->server == request->server && (!chosen || strcmp(chosen, entry->id) == 0))
            search_feed(feed, &token, site, search);
        search->incomplete |= !feed && entry->kind == &feed_kind;
    }
    if (search->incomplete && !search->for_site)
        return api_error("UNAVAILABLE", "a feed is being reloaded; try again");
    return search->known ? NULL : api_error("UNAUTHORIZED", "the token is not valid");
}

struct error *keys_identify(const struct http_request *request, const struct key **key,
                            const char **site) {
    struct search search = {0};
    *site = http_request_header(request, "X-Lumi-Site");
    TRY(search_keys(request, *site ? *site : "", &search));
    if (!*site || !**site)
        return api_error("TENANT_REQUIRED", "send the header X-Lumi-Site: SITE");
    if (strlen(*site) > MAX_SITE_SIZE)
        return error_new(ERROR_INVALID, "X-Lumi-Site is longer than %d bytes", MAX_SITE_SIZE);
    *key = search.for_site;
    return *key ? NULL : api_error("FORBIDDEN", "the token is not for this site");
}

struct error *keys_check_operator(const struct http_request *request) {
    struct search search = {0};
    TRY(search_keys(request, "", &search));
    if (search.operates_all)
        return NULL;
    return api_error("FORBIDDEN", "this needs a token that manages every site of this server");
}

bool key_operates_source(const struct key *key) {
    struct search search = {.operates_all = true};
    const struct entry *entry;
    for (size_t i = 0; (entry = host_entry_at(i)); i++) {
        const struct feed *feed = feed_of(entry);
        if (feed && feed->source == key->feed->source)
            search_feed(feed, &key->token, "", &search);
    }
    return search.operates_all;
}

struct error *key_unavailable(const struct key *key) {
    const struct error *cause = key->feed->entry->error;
    if (cause && key_operates_source(key))
        return api_error("UNAVAILABLE", "the feed is not running: %s", cause->message);
    return api_error("UNAVAILABLE", "the feed is not running; `moontail status` says why");
}

bool key_manages(const struct key *key) {
    return permissions_allow(key->permissions, MANAGE_ACTION, key->feed->entry->id);
}

struct error *key_check_manages(const struct key *key) {
    if (key_manages(key))
        return NULL;
    return api_error("FORBIDDEN", "the key lacks the capability " MANAGE_ACTION);
}

struct error *key_check_reads(const struct key *key, const cJSON *collections) {
    if (!cJSON_GetArraySize(collections) && !permissions_allow(key->permissions, READ_ACTION, "*"))
        return api_error("FORBIDDEN", "the key lacks the capability " READ_ACTION
                                      ", which covers every collection");
    CONFIG_EACH (name, collections) {
        if (!permissions_allow(key->permissions, READ_ACTION, name->valuestring))
            return api_error("FORBIDDEN", "the key lacks the capability " READ_ACTION ":%s",
                             name->valuestring);
    }
    return NULL;
}
