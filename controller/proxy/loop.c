/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/loop.h"

#include <time.h>
#include <utlist.h>

#define NANOSECONDS_PER_MILLISECOND 1000000
#define MICROSECONDS_PER_MILLISECOND 1000

struct event_base *loop_events;

static struct task *tasks;
static struct buffer doomed_blocks;

void loop_init(void)
{
	struct event_config *config = must(event_config_new());

	event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
	loop_events = must(event_base_new_with_config(config));
	event_config_free(config);
}

void loop_turn(void)
{
	if (event_base_loop(loop_events, tasks ? EVLOOP_ONCE | EVLOOP_NONBLOCK : EVLOOP_ONCE) < 0)
		abort();

	while (tasks) {
		struct task *task = tasks;

		task_cancel(task);
		task->run(task);
	}
	while (doomed_blocks.length) {
		free(*(void **)doomed_blocks.data);
		buffer_consume(&doomed_blocks, sizeof(void *));
	}
}

uint64_t loop_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return SECONDS((uint64_t)now.tv_sec) + (uint64_t)now.tv_nsec / NANOSECONDS_PER_MILLISECOND;
}

void timer_start(struct event *timer, unsigned int milliseconds)
{
	struct timeval delay = {
		.tv_sec = milliseconds / SECONDS(1),
		.tv_usec = (long)(milliseconds % SECONDS(1)) * MICROSECONDS_PER_MILLISECOND,
	};

	event_add(timer, &delay);
}

void task_schedule(struct task *task)
{
	if (!task->prev)
		DL_APPEND(tasks, task);
}

void task_cancel(struct task *task)
{
	if (!task->prev)
		return;
	DL_DELETE(tasks, task);
	task->prev = NULL;
}

void loop_free_later(void *block)
{
	buffer_append(&doomed_blocks, &block, sizeof(block));
}
