/* SPDX-License-Identifier: Apache-2.0 */
/* What every part of the controller shares. One thread uses it, and its umask is 022. */
#pragma once

#include "common/failure.h"

#include <event2/event.h>

struct controller {
	struct event_base *events;
	const char *state_dir; /* absolute, without symlinks; mode 0711 */
	int state_fd;
	struct kernel *kernel;
	struct proxy_link *proxy;
	/* Makes the end of the event loop remove the pins and the socket too. */
	bool shutting_down;
};

extern struct controller controller;

/* A line in the controller's own log, for faults that no caller is there to hear. */
void controller_warn(const char *format, ...) PRINTF_LIKE(1);
