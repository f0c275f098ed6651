// SPDX-License-Identifier: Apache-2.0
/* osbpf-controller: starts each part in order, runs the event loop, and stops them again. */
#include "controller/core.h"

#include "common/cgroup.h"
#include "common/instance.h"
#include "controller/daemon.h"
#include "controller/events.h"
#include "controller/netns.h"
#include "controller/proxy_link.h"
#include "controller/site.h"
#include "loader/kernel.h"

#include <signal.h>

#define PIN_DIRECTORY "bpf"
#define REAP_SECONDS 5

static void on_stop_signal(int number UNUSED, short what UNUSED, void *context UNUSED)
{
	event_base_loopbreak(controller.events);
}

static void on_reap_timer(int fd UNUSED, short what UNUSED, void *context UNUSED)
{
	members_reap_all();
}

static int open_event_loop(struct failure *failure)
{
	static struct event *terminate, *interrupt, *reap;
	const struct timeval period = { .tv_sec = REAP_SECONDS };

	controller.events = event_base_new();
	if (!controller.events ||
	    !(terminate = evsignal_new(controller.events, SIGTERM, on_stop_signal, NULL)) ||
	    !(interrupt = evsignal_new(controller.events, SIGINT, on_stop_signal, NULL)) ||
	    !(reap = event_new(controller.events, -1, EV_PERSIST, on_reap_timer, NULL)) ||
	    event_add(terminate, NULL) || event_add(interrupt, NULL) || event_add(reap, &period))
		return fail(failure, ENOMEM, "cannot make the event loop");
	return 0;
}

static int open_kernel(struct failure *failure)
{
	char pin_dir[PATH_MAX];

	if (!cgroup_mount())
		return fail(failure, ENOENT, "cgroup v2 is not mounted; see `osbpf doctor`");
	snprintf(pin_dir, sizeof(pin_dir), "%s/" PIN_DIRECTORY, controller.state_dir);
	return kernel_open(pin_dir, failure, &controller.kernel);
}

/* The socket comes first, so that callers wait in its queue and never start a second controller. */
static int start(struct failure *failure)
{
	int err = open_event_loop(failure) ?: requests_start(failure) ?: open_kernel(failure)
			  ?: events_start(failure) ?: site_start(failure)
			  ?: proxy_link_start(&controller, failure, &controller.proxy)
			  ?: sandboxes_adopt(failure) ?: netns_start(failure);

	if (err)
		return err;
	events_note(AUDIT_KIND_LIFECYCLE, NULL, NULL, "start", "osbpf " OSBPF_VERSION);
	members_reap_all();
	return 0;
}

/* Unless this is a shutdown, sandboxes stay enforced and the next controller adopts them. */
static void stop(void)
{
	requests_stop();
	events_note(AUDIT_KIND_LIFECYCLE, NULL, NULL, "stop", "%s",
		    controller.shutting_down ? "shutdown" : "signal");
	netns_stop();
	proxy_link_stop(MOVE(controller.proxy));
	events_stop();
	sandboxes_release();
	if (controller.shutting_down) {
		kernel_destroy(MOVE(controller.kernel));
		unlinkat(controller.state_fd, INSTANCE_SOCKET, 0);
	} else {
		kernel_close(MOVE(controller.kernel));
	}
}

int main(int argc, char **argv)
{
	bool background = argc == 2 && streq(argv[1], "--background");
	struct failure failure;
	int err;

	if (argc > 1 && !background) {
		fputs("Usage: osbpf-controller [--background]\n", stderr);
		return EXIT_FAILURE;
	}
	err = daemon_claim_instance(&failure);
	if (err == -EWOULDBLOCK) {
		if (!background)
			fprintf(stderr, "osbpf: a controller already runs in %s\n",
				controller.state_dir);
		return INSTANCE_EXIT_BUSY;
	}
	if (!err && background)
		err = daemon_fork(&failure);
	if (err || start(&failure)) {
		daemon_announce_failure(&failure);
		if (controller.proxy)
			proxy_link_stop(controller.proxy);
		return EXIT_FAILURE;
	}

	daemon_announce_ready();
	err = event_base_dispatch(controller.events);
	stop();
	return err < 0 ? EXIT_FAILURE : 0;
}
