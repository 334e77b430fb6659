/* message = transactional byte, sized prefix, sized content */
#include "pipeline/event/message.h"

#include <pthread.h>

static struct relation *relation;

static void create_relation(void) {
    relation = relation_create("pg_logical", "message");
}

struct relation *message_relation(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_relation);
    return relation;
}

void message_encode(const struct message *message, struct buffer *out) {
    buffer_put_byte(out, message->transactional);
    bytes_put_sized(out, message->prefix);
    bytes_put_sized(out, message->content);
}

struct message message_of(const struct event *event) {
    struct bytes in = bytes_of(event->change);
    struct message message = {.transactional = bytes_u8(&in)};
    message.prefix = bytes_sized(&in);
    message.content = bytes_sized(&in);
    return message;
}
