/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The proxy's one thread. Each turn handles every ready socket, then the tasks that those handlers
 * scheduled. Writing and freeing are tasks: so a turn costs one send for each socket, however much
 * it was given, and no handler frees an object that its callers still use.
 */
#pragma once

#include "controller/proxy/memory.h"

#include <event2/event.h>
#include <event2/event_struct.h>

#define SECONDS(count) ((count) * 1000U)

struct task {
	void (*run)(struct task *task);
	struct task *prev, *next;
};

extern struct event_base *loop_events;

void loop_init(void);
void loop_turn(void);

/* Milliseconds on a coarse monotonic clock. */
uint64_t loop_now(void);

void timer_start(struct event *timer, unsigned int milliseconds);

/* Does nothing if the task is already waiting. */
void task_schedule(struct task *task);
void task_cancel(struct task *task);

void loop_free_later(void *block);
