/* An intrusive circular list. The head and each member hold a `struct list`; a zeroed one is an
 * empty list, or a member of none. The list owns nothing. */
#pragma once

#include <stdbool.h>

#include "runtime/base/memory.h"

struct list {
    struct list *next;
    struct list *previous;
};

/* For a member: whether it is in no list. */
static inline bool list_empty(const struct list *head) {
    return !head->next || head->next == head;
}

static inline void list_append(struct list *head, struct list *member) {
    if (!head->next)
        head->next = head->previous = head;
    *member = (struct list){head, head->previous};
    head->previous->next = member;
    head->previous = member;
}

/* Harmless on a member of no list. */
static inline void list_remove(struct list *member) {
    if (member->next) {
        member->next->previous = member->previous;
        member->previous->next = member->next;
    }
    *member = (struct list){0};
}

/* Removes and returns the first member, or NULL. */
static inline struct list *list_pop(struct list *head) {
    if (list_empty(head))
        return NULL;
    struct list *first = head->next;
    head->next = first->next;
    first->next->previous = head;
    *first = (struct list){0};
    return first;
}

/* Moves every member of `from` to the end of `to`. */
static inline void list_move(struct list *to, struct list *from) {
    for (struct list *member; (member = list_pop(from));)
        list_append(to, member);
}

/* The body may remove `link`, but no other member. */
#define LIST_EACH(link, head)                                                                      \
    for (struct list * (link) = (head)->next, *link##_next;                                        \
         (link) && (link) != (head) && (link##_next = (link)->next, true); (link) = link##_next)
