#include "consumers/kafka/output/topics.h"

#include <ctype.h>

#include "consumers/kafka/format/field.h"
#include "consumers/kafka/replay.h"

/* As in Debezium, each UTF-16 unit that Kafka does not allow becomes an underscore. */
char *topic_of(const struct entry *output, const struct relation *relation) {
    const char *chosen = config_text(config_get(output->config, "topics"), relation->name);
    struct buffer topic = {0};
    buffer_printf(&topic, "%s.", config_text(output->config, "topic_prefix"));
    for (const uint8_t *at = (const uint8_t *)(chosen ? chosen : relation->name); *at; at++) {
        if (*at < 0x80 && (isalnum(*at) || *at == '.' || *at == '-'))
            buffer_put_byte(&topic, *at);
        else if ((*at & 0xc0) != 0x80)
            buffer_put_text(&topic, *at >= 0xf0 ? "__" : "_");
    }
    if (topic.size > MOST_TOPIC_BYTES)
        topic.size = MOST_TOPIC_BYTES;
    return buffer_take(&topic);
}

static bool is_same_table(const struct relation *a, const struct relation *b) {
    if (a->table_id && a->table_id == b->table_id)
        return true; /* under the name that it had before */
    return strcmp(a->schema, b->schema) == 0 && strcmp(a->table, b->table) == 0;
}

static struct error *clash(const struct entry *output, const struct relation *relation,
                           const struct relation *rival) {
    char *topic = topic_of(output, relation);
    struct error *error =
        error_new(ERROR_CONFLICT,
                  "the tables %s and %s would share the topic %s; give one of them a topic of "
                  "its own, with `topics: {\"%s\": schema.name}`",
                  relation->name, rival->name, topic, relation->name);
    free(topic);
    return error_with_code(error, CONSUMER_OUTAGE);
}

struct topic_request {
    const struct entry *output;
    const struct relation *relation;
};

static struct error *compare_owner(void *data, const rd_kafka_message_t *message) {
    const struct topic_request *topic_request = data;
    struct relation *owner = field_read_table(message_header(message, HEADER_TABLE),
                                              message_header(message, HEADER_IDENTITIES));
    struct error *error = owner && !is_same_table(owner, topic_request->relation)
                              ? clash(topic_request->output, topic_request->relation, owner)
                              : NULL;
    relation_release(owner);
    return error;
}

/* An output that may not read the topic still knows the tables that it captures itself. */
struct error *topic_check_owner(const struct entry *output, const struct relation *relation,
                                struct wait_limit limit) {
    char *topic = topic_of(output, relation);
    const char *spelled = topic + strlen(config_text(output->config, "topic_prefix")) + 1;
    struct error *error = NULL;
    if (strcmp(spelled, relation->name) != 0 &&
        !config_get(config_get(output->config, "topics"), relation->name))
        error = replay_topic(&(struct replay){
            .entry = output,
            .topic = topic,
            .limit = limit,
            .last_only = true,
            .each = compare_owner,
            .data = &(struct topic_request){output, relation},
        });
    free(topic);
    if (!error || error->kind != ERROR_PERMISSION_DENIED)
        return error;
    error_free(error);
    return NULL;
}

/* Gives another table that wants the topic, or NULL. Kafka takes two names that differ only in
 * their dots and underscores for one. */
static const struct relation *claim(struct topic_claims *claims, const struct entry *output,
                                    struct relation *relation) {
    char *topic = topic_of(output, relation);
    for (char *dot = topic; (dot = strchr(dot, '.'));)
        *dot = '_';
    struct named *named = names_get(&claims->topics, topic);
    free(topic);
    if (!named->value)
        named->value = memory_alloc(sizeof(struct relations));
    struct relations *tables = named->value;
    if (!relations_find(tables, relation->schema, relation->table))
        relations_add(tables, relation);
    for (size_t i = 0; i < tables->count; i++)
        if (!is_same_table(tables->items[i], relation))
            return tables->items[i];
    return NULL;
}

/* Every captured table has a claim, also one that has had no change since the host started. */
static void claim_captured(struct topic_claims *claims, const struct entry *output,
                           const struct relations *captured) {
    uint64_t version = 0;
    for (size_t i = 0; i < captured->count; i++)
        version = version * 1000003 + captured->items[i]->serial + 1;
    if (version == claims->version)
        return;
    topic_claims_free(claims);
    claims->version = version;
    for (size_t i = 0; i < captured->count; i++)
        claim(claims, output, captured->items[i]);
}

struct error *topic_claims_check(struct topic_claims *claims, const struct entry *output,
                                 const struct relations *captured, const struct batch *batch) {
    claim_captured(claims, output, captured);
    for (size_t i = 0; i < batch->count; i++) {
        struct relation *relation = batch->events[i].relation;
        if (i && relation == batch->events[i - 1].relation)
            continue;
        const struct relation *rival = claim(claims, output, relation);
        if (rival)
            return clash(output, relation, rival);
    }
    return NULL;
}

static void free_tables(void *tables) {
    relations_free(tables);
    free(tables);
}

void topic_claims_free(struct topic_claims *claims) {
    names_free(&claims->topics, free_tables);
    claims->version = 0;
}
