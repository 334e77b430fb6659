/* What operators do with dead letters: list, redrive and discard them. */
#include "consumers/subscription/engine.h"
#include "consumers/subscription/naming.h"
#include "consumers/subscription/operate.h"

static size_t count_behind(const struct letters *letters, const struct letter *first) {
    size_t count = 0;
    uint64_t row = first->rows[1];
    for (const struct list *link = first->link.next; link != &letters->all; link = link->next) {
        if (LETTER_OF(link)->failures || LETTER_OF(link)->rows[0] != row)
            continue;
        row = LETTER_OF(link)->rows[1];
        count++;
    }
    return count;
}

static void write_letter(struct json_writer *json, const struct subscription *subscription,
                         const struct letter *letter) {
    struct buffer description = {0};
    event_describe(&description, &letter->event);
    json_open(json, '{');
    json_integer_field(json, "number", (int64_t)letter->number);
    json_text_field(json, "description", buffer_text(&description));
    json_text_field(json, "error", letter->error);
    json_integer_field(json, "attempts", (int64_t)letter->failures);
    json_time_field(json, "failed_at", letter->failed_us);
    json_integer_field(json, "waiting",
                       (int64_t)count_behind(&subscription->aside.letters, letter));
    JSON_KEY(json, "event");
    dead_letters_write_event(json, subscription, letter);
    json_close(json, '}');
    buffer_free(&description);
}

void subscription_write_dead_letters(const struct subscription *subscription,
                                     struct json_writer *json) {
    json_open(json, '[');
    LIST_EACH (link, &subscription->aside.letters.all) {
        if (letter_is_dead(subscription, LETTER_OF(link)))
            write_letter(json, subscription, LETTER_OF(link));
    }
    json_close(json, ']');
}

static bool is_named(const struct letter *letter, const cJSON *number) {
    char text[24];
    snprintf(text, sizeof text, "%llu", (unsigned long long)letter->number);
    return strcmp(number->valuestring, text) == 0;
}

static bool is_chosen(const struct subscription *subscription, const struct letter *letter,
                      const cJSON *numbers) {
    bool is_listed = !numbers;
    CONFIG_EACH (number, numbers) {
        is_listed |= is_named(letter, number);
    }
    return is_listed && letter_is_dead(subscription, letter);
}

static struct error *check_choice(const struct subscription *subscription, const cJSON *numbers) {
    const char *id = subscription->record.id;
    if (!subscription->aside.dead)
        return error_new(ERROR_NOT_FOUND, "%s has no dead letters", id);
    CONFIG_EACH (number, numbers) {
        bool exists = false;
        LIST_EACH (link, &subscription->aside.letters.all) {
            exists |=
                letter_is_dead(subscription, LETTER_OF(link)) && is_named(LETTER_OF(link), number);
        }
        if (!exists)
            return error_new(ERROR_NOT_FOUND,
                             "%s has no dead letter %s; `moontail subscription dead-letters %s` "
                             "has their numbers",
                             id, number->valuestring, id);
    }
    return NULL;
}

/* Letters are queued only between transactions, and reading may be stuck inside one because the
 * letters have no room left. So a transactional consumer's reading starts again. */
static void conclude(struct subscription *subscription, struct error *refusal,
                     subscription_done_fn *done, void *data) {
    if (!refusal) {
        subscription->reading.restart |= subscription->policy.transactional;
        dead_letters_changed(subscription);
        delivery_retry_now(subscription);
    }
    operate_conclude(subscription, refusal, done, data);
}

size_t subscription_redrive(struct subscription *subscription, const cJSON *numbers,
                            const char *actor, subscription_done_fn *done, void *data) {
    struct error *refusal = check_choice(subscription, numbers);
    size_t count = 0;
    LIST_EACH (link, &subscription->aside.letters.all) {
        if (refusal || !is_chosen(subscription, LETTER_OF(link), numbers))
            continue;
        LETTER_OF(link)->is_redriven = true;
        letters_touch(&subscription->aside.letters, LETTER_OF(link));
        count++;
    }
    char *detail = text_format("%zu of its dead letters", count);
    if (!refusal)
        engine_audit(subscription,
                     (struct audit){.action = "redrive", .actor = actor, .detail = detail});
    free(detail);
    conclude(subscription, refusal, done, data);
    return count;
}

size_t subscription_discard(struct subscription *subscription, const cJSON *numbers,
                            const char *actor, subscription_done_fn *done, void *data) {
    struct error *refusal = check_choice(subscription, numbers);
    size_t count = 0;
    LIST_EACH (link, &subscription->aside.letters.all) {
        struct letter *letter = LETTER_OF(link);
        if (refusal || !is_chosen(subscription, letter, numbers))
            continue;
        if (letter->event.sequence >
            checkpoint_read_point(subscription->record.checkpoint).sequence) {
            char *key = skipped_key(&letter->event, letter->part);
            skipped_remember(&subscription->record, key, letter->event.in_snapshot);
            free(key);
        }
        dead_letters_discard(subscription, letter, actor, letter->error);
        count++;
    }
    conclude(subscription, refusal, done, data);
    return count;
}
