#include "data/postgres/settings.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

enum { MAX_PARAMETERS = 96 }; /* more than libpq knows */

struct parameters {
    const char *names[MAX_PARAMETERS + 1];
    const char *values[MAX_PARAMETERS + 1];
    PQconninfoOption *parsed; /* the URL's, and the names of all the others */
    char port[24];
};

static const char *const defaults[][2] = {
    {"fallback_application_name", "moontail"},
    {"connect_timeout", "10"},
    {"keepalives_idle", "20"},
    {"keepalives_interval", "5"},
    {"keepalives_count", "4"},
};

static const char *const fields[][2] = {
    {"host", "host"}, {"database", "dbname"}, {"username", "user"}, {"password", "password"}};

static size_t index_of(const struct parameters *parameters, const char *name) {
    size_t i = 0;
    while (parameters->names[i] && strcmp(parameters->names[i], name) != 0)
        i++;
    return i;
}

static const char *get(const struct parameters *parameters, const char *name) {
    return parameters->values[index_of(parameters, name)];
}

static void set(struct parameters *parameters, const char *name, const char *value) {
    size_t i = index_of(parameters, name);
    if (value && i < MAX_PARAMETERS) {
        parameters->names[i] = name;
        parameters->values[i] = value;
    }
}

static bool is_known(const struct parameters *parameters, const char *name) {
    for (const PQconninfoOption *option = parameters->parsed; option->keyword; option++)
        if (strcmp(option->keyword, name) == 0)
            return true;
    return false;
}

/* If a URL's password has an unescaped @, libpq takes the rest of it for the host or the database,
 * and prints that in its errors. */
static bool has_stray_at_sign(const char *url) {
    const char *start = strstr(url, "://");
    const char *end = start ? strpbrk(start + 3, "@/") : NULL;
    return end && end[1 + strcspn(end + 1, "@?")] == '@';
}

static struct error *parse_url(struct parameters *parameters, const char *url) {
    parameters->parsed = has_stray_at_sign(url) ? NULL : PQconninfoParse(url, NULL);
    for (const PQconninfoOption *option = parameters->parsed; option && option->keyword; option++)
        set(parameters, option->keyword, option->val);
    const char *port = get(parameters, "port");
    if (parameters->parsed && !(port && port[strspn(port, "0123456789,")]))
        return NULL;
    return error_new(ERROR_INVALID,
                     "`url` is malformed, or has a parameter that libpq does not know. Write "
                     "postgres://user:password@host:5432/database, and percent-encode @ : / ? # "
                     "and %% in the password");
}

static struct error *gather(const cJSON *config, struct parameters *parameters) {
    for (size_t i = 0; i < COUNT_OF(defaults); i++)
        set(parameters, defaults[i][0], defaults[i][1]);
    const char *url = config_text(config, "url");
    TRY(parse_url(parameters, url ? url : ""));
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        set(parameters, fields[i][1], config_text(config, fields[i][0]));
    if (config_get(config, "port")) {
        snprintf(parameters->port, sizeof parameters->port, "%d",
                 (int)config_integer(config, "port"));
        set(parameters, "port", parameters->port);
    }
    CONFIG_EACH (option, config_get(config, "options")) {
        if (!is_known(parameters, option->string))
            return error_new(ERROR_INVALID,
                             "`options` has %s, which is no connection parameter of libpq. A "
                             "server setting is written options: {options: \"-c name=value\"}",
                             option->string);
        set(parameters, option->string, option->valuestring);
    }
    return NULL;
}

struct error *pg_read_config(const cJSON *config, const char *name, char **value) {
    struct parameters parameters = {0};
    struct error *error = gather(config, &parameters);
    if (name)
        *value = error ? NULL : text_copy(get(&parameters, name));
    PQconninfoFree(parameters.parsed);
    return error;
}

struct error *pg_start_connecting(const cJSON *config, bool replication, const PGconn *beside,
                                  PGconn **raw, int *timeout_ms) {
    struct parameters parameters = {0};
    struct error *error = gather(config, &parameters);
    if (!error) {
        long seconds = strtol(get(&parameters, "connect_timeout"), NULL, 10);
        *timeout_ms = seconds > 0 && seconds < INT_MAX / 1000 ? (int)seconds * 1000 : -1;
        /* An empty value is not sent, and a pooler may refuse even replication=false. */
        set(&parameters, "replication", replication ? "database" : "");
        set(&parameters, "client_encoding", "SQL_ASCII"); /* which means: do not convert */
        if (beside) {
            set(&parameters, "host", PQhost(beside));
            set(&parameters, "hostaddr", PQhostaddr(beside));
            set(&parameters, "port", PQport(beside));
            set(&parameters, "target_session_attrs", "any");
        }
        *raw = PQconnectStartParams(parameters.names, parameters.values, 0);
        if (!*raw)
            error = error_new(ERROR_UNAVAILABLE, "libpq is out of memory");
    }
    PQconninfoFree(parameters.parsed);
    return error;
}
