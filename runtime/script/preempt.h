/* A turn is a run of one script's ready tasks, and lasts for one slice of CPU time. */
#pragma once

#include <lua.h>
#include <stdbool.h>
#include <stdint.h>

void preempt_begin_turn(void);
/* Gives the turn that has just begun a shorter slice, or takes that limit off at its end. */
void preempt_set_short(bool is_short);
bool preempt_turn_is_over(void);
/* Names the thread that runs from now on; NULL for none. */
void preempt_watch(lua_State *L);
/* The CPU time used since the last call. */
uint64_t preempt_lap_ms(void);
/* Unwinds an aborted task that cannot yield. */
int preempt_raise(lua_State *L);
