#include "consumers/kafka/client.h"

#include <strings.h>

#include "runtime/base/clock.h"
#include "runtime/base/list.h"
#include "runtime/entry/check.h"
#include "runtime/log/log.h"

enum {
    REASON_SIZE = 512,
    LOG_AGAIN_MS = 30000,
    CHECK_TIMEOUT_MS = 3000,
    DESTROY_TIMEOUT_S = 5,
    SOUND_SCRAM_VERSION = 0x020601ff,
    /* syslog's levels, which the library uses */
    LEVEL_ERROR = 3,
    LEVEL_WARNING = 4,
};

static bool is_secret(const char *name) {
    static const char *const marks[] = {"password", "secret", "username",
                                        "key.pem",  "jaas",   "oauthbearer.config"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(name, marks[i]))
            return true;
    return false;
}

/* The library quotes parts of a setting that it cannot parse, so each word is hidden by itself. */
static void hide(struct buffer *text, const char *secret) {
    for (size_t size; *secret; secret += size + (secret[size] != '\0')) {
        size = strcspn(secret, " \n");
        struct buffer clean = {0};
        const char *rest = buffer_text(text);
        for (const char *at; size && (at = memmem(rest, strlen(rest), secret, size));) {
            buffer_put(&clean, rest, (size_t)(at - rest));
            buffer_put_text(&clean, "***");
            rest = at + size;
        }
        buffer_put_text(&clean, rest);
        buffer_free(text);
        *text = clean;
    }
}

static char *without_secrets(const struct entry *entry, const char *said) {
    struct buffer text = {0};
    buffer_put_text(&text, said);
    CONFIG_EACH (option, config_get(entry->config, "options")) {
        if (is_secret(option->string))
            hide(&text, option->valuestring);
    }
    return buffer_take(&text);
}

struct error *client_error(const struct client *client, enum error_kind kind, const char *text) {
    char *clean = without_secrets(client->entry, text);
    struct error *error = error_new(kind, "%s", clean);
    free(clean);
    return error;
}

/* Whether it is time to log it. A summary, such as "1/1 brokers are down", hides no cause. */
static bool note_last_error(struct client *client, const char *text, bool is_summary) {
    pthread_mutex_lock(&client->lock);
    int64_t now = clock_monotonic_ms();
    bool is_due = !client->last_error || now - client->logged_ms >= LOG_AGAIN_MS;
    if (is_due)
        client->logged_ms = now;
    if (!client->last_error || !is_summary) {
        free(client->last_error);
        client->last_error = text_copy(text);
    }
    pthread_mutex_unlock(&client->lock);
    return is_due;
}

/* The broker answers a wrong nonce just as it answers a wrong password, and the library passes
 * that on only as text. */
static bool may_be_scram_bug(const struct entry *entry, const char *said) {
    const cJSON *options = config_get(entry->config, "options");
    const char *mechanism = json_get_text(options, "sasl.mechanism");
    mechanism = mechanism ? mechanism : json_get_text(options, "sasl.mechanisms");
    return mechanism && strncasecmp(mechanism, "SCRAM", strlen("SCRAM")) == 0 &&
           rd_kafka_version() < SOUND_SCRAM_VERSION && strstr(said, "invalid credentials");
}

static char *explained(const struct entry *entry, const char *said) {
    char *clean = without_secrets(entry, said);
    if (!may_be_scram_bug(entry, said))
        return clean;
    char *text = text_format(
        "%s; the password may well be right: librdkafka %s repeats its nonce in a SCRAM login, "
        "which Kafka 4 refuses; install librdkafka 2.6.1 or later, or use PLAIN over TLS",
        clean, rd_kafka_version_str());
    free(clean);
    return text;
}

/* A handle that is being destroyed may outlive its client, so what it logs is dropped. */
struct closing {
    struct list link;
    rd_kafka_t *kafka;
};

static pthread_mutex_t closings_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list closings;

static void log_said(struct client *client, int level, const char *facility, const char *said) {
    if (client->is_auxiliary && strcmp(facility, "CONFWARN") == 0)
        return;
    char *text = explained(client->entry, said);
    enum log_level ours = level == LEVEL_WARNING ? LOG_WARN : LOG_DEBUG;
    if (level <= LEVEL_ERROR && note_last_error(client, text, strcmp(facility, "ERROR") == 0))
        ours = LOG_WARN;
    log_write(ours, client->entry->id, "Kafka: %s", text);
    free(text);
}

/* On the library's threads. Without an error callback its errors come here too, so none pile up
 * while nothing polls. */
static void on_log(const rd_kafka_t *kafka, int level, const char *facility, const char *said) {
    pthread_mutex_lock(&closings_lock);
    bool is_closing = false;
    LIST_EACH (link, &closings) {
        is_closing |= CONTAINER_OF(link, struct closing, link)->kafka == kafka;
    }
    if (!is_closing)
        log_said(rd_kafka_opaque(kafka), level, facility, said);
    pthread_mutex_unlock(&closings_lock);
}

struct error *client_last_error(struct client *client) {
    pthread_mutex_lock(&client->lock);
    struct error *error =
        client->last_error ? error_new(ERROR_UNAVAILABLE, "Kafka: %s", client->last_error) : NULL;
    pthread_mutex_unlock(&client->lock);
    return error;
}

struct error *client_failure(struct client *client, rd_kafka_resp_err_t code) {
    if (!code)
        return NULL;
    if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED ||
        code == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED) {
        struct error *error = error_new(ERROR_PERMISSION_DENIED, "%s", rd_kafka_err2str(code));
        error->retryable = true; /* the right may be granted, and no event is to blame */
        return error;
    }
    struct error *last_error = code < 0 ? client_last_error(client) : NULL;
    return last_error ? last_error : error_new(ERROR_UNAVAILABLE, "%s", rd_kafka_err2str(code));
}

struct error *wait_limit_check(const struct wait_limit *limit) {
    if (limit->canceled && *limit->canceled)
        return error_new(ERROR_CANCELED, "the entry is stopping");
    if (limit->deadline_ms && clock_monotonic_ms() > limit->deadline_ms)
        return error_new(ERROR_TIMEOUT, "Kafka did not answer in time");
    return NULL;
}

struct slice message_header(const rd_kafka_message_t *message, const char *name) {
    rd_kafka_headers_t *headers;
    const void *value;
    size_t size;
    if (rd_kafka_message_headers(message, &headers) ||
        rd_kafka_header_get_last(headers, name, &value, &size))
        return (struct slice){0};
    return (struct slice){value, size};
}

void client_recovered(struct client *client) {
    pthread_mutex_lock(&client->lock);
    free(client->last_error);
    client->last_error = NULL;
    pthread_mutex_unlock(&client->lock);
}

/* The library's reason quotes the value, so it is not passed on. */
static struct error *set(rd_kafka_conf_t *conf, const char *name, const char *value) {
    char reason[REASON_SIZE];
    rd_kafka_conf_res_t result = rd_kafka_conf_set(conf, name, value, reason, sizeof reason);
    if (result == RD_KAFKA_CONF_OK)
        return NULL;
    return error_new(ERROR_INVALID, "options: librdkafka %s %s; see its CONFIGURATION.md",
                     result == RD_KAFKA_CONF_UNKNOWN ? "has no property" : "refuses the value of",
                     name);
}

static struct error *set_all(rd_kafka_conf_t *conf, const struct setting *settings) {
    for (; settings->name; settings++)
        TRY(set(conf, settings->name, settings->value));
    return NULL;
}

static struct error *configure(rd_kafka_conf_t *conf, const struct entry *entry,
                               const struct client_role *role) {
    static const struct setting shared[] = {
        {"client.id", "moontail"},
        {"log.thread.name", "false"},
        {"socket.keepalive.enable", "true"},
        {"socket.nagle.disable", "true"},
        {"reconnect.backoff.max.ms", "2000"},
        {0},
    };
    struct buffer brokers = {0};
    CONFIG_EACH (broker, config_get(entry->config, "brokers")) {
        buffer_printf(&brokers, "%s%s", brokers.size ? "," : "", broker->valuestring);
    }
    struct error *error = set(conf, "bootstrap.servers", buffer_text(&brokers));
    buffer_free(&brokers);
    TRY(error);
    TRY(set_all(conf, shared));
    TRY(set_all(conf, role->defaults));
    CONFIG_EACH (option, config_get(entry->config, "options")) {
        TRY(set(conf, option->string, option->valuestring));
    }
    return set_all(conf, role->fixed);
}

struct error *client_validate(const struct entry *entry, const struct client_role *role) {
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    struct error *error = configure(conf, entry, role);
    rd_kafka_conf_destroy(conf);
    return error;
}

void client_init(struct client *client, const struct entry *entry, const struct client_role *role) {
    *client = (struct client){.entry = entry, .role = role};
    pthread_mutex_init(&client->lock, NULL);
}

struct error *client_open(struct client *client,
                          void (*adjust)(struct client *client, rd_kafka_conf_t *conf)) {
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    struct error *error = configure(conf, client->entry, client->role);
    if (!error) {
        char reason[REASON_SIZE];
        rd_kafka_conf_set_opaque(conf, client);
        rd_kafka_conf_set_log_cb(conf, on_log);
        if (adjust)
            adjust(client, conf);
        client->kafka = rd_kafka_new(client->role->type, conf, reason, sizeof reason);
        if (client->kafka)
            return NULL;
        error = error_wrap(client_error(client, ERROR_UNAVAILABLE, reason), "check `options`");
    }
    rd_kafka_conf_destroy(conf);
    return error;
}

static void *destroy_handle(void *data) {
    struct closing *closing = data;
    rd_kafka_destroy_flags(closing->kafka, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    pthread_mutex_lock(&closings_lock);
    list_remove(&closing->link);
    pthread_mutex_unlock(&closings_lock);
    free(closing);
    return NULL;
}

/* The library joins its threads, which may be held up by a name server or a login command. */
void client_close(struct client *client) {
    if (!client->kafka)
        return;
    struct closing *closing = memory_alloc(sizeof *closing);
    closing->kafka = client->kafka;
    client->kafka = NULL;
    pthread_mutex_lock(&closings_lock);
    list_append(&closings, &closing->link);
    pthread_mutex_unlock(&closings_lock);
    pthread_t thread;
    if (pthread_create(&thread, NULL, destroy_handle, closing) != 0) {
        destroy_handle(closing);
        return;
    }
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += DESTROY_TIMEOUT_S;
    if (pthread_timedjoin_np(thread, NULL, &deadline) == 0)
        return;
    pthread_detach(thread);
    log_warn(client->entry->id, "Kafka: the client has not closed in %d s, and is left to finish",
             DESTROY_TIMEOUT_S);
}

void client_free(struct client *client) {
    pthread_mutex_destroy(&client->lock);
    free(client->last_error);
}

bool client_probe(struct client *client, int timeout_ms) {
    const struct rd_kafka_metadata *metadata;
    if (rd_kafka_metadata(client->kafka, false, NULL, &metadata, timeout_ms))
        return false;
    rd_kafka_metadata_destroy(metadata);
    client_recovered(client);
    return true;
}

void client_check(const struct entry *entry, const struct client_role *role, struct check *check) {
    struct client client;
    client_init(&client, entry, role);
    struct error *error = client_open(&client, NULL);
    if (!error && !client_probe(&client, CHECK_TIMEOUT_MS))
        error =
            error_wrap(client_failure(&client, RD_KAFKA_RESP_ERR__TIMED_OUT),
                       "no Kafka broker answers; check `brokers`, and TLS and SASL in `options`");
    check_problem(check, error);
    client_close(&client);
    client_free(&client);
}
