/* SPDX-License-Identifier: Apache-2.0 */
/* osbpf-proxy: serves the DNS queries and connections that the kernel redirects to it. */
#include "common/channel.h"
#include "controller/proxy/command.h"
#include "controller/proxy/company.h"
#include "controller/proxy/confine.h"
#include "controller/proxy/listener.h"
#include "controller/proxy/log.h"
#include "controller/proxy/protocol.h"
#include "controller/proxy/question.h"
#include "controller/proxy/relay.h"

#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

/* This share of the descriptors is for listeners, the resolver and messages, not for sandboxes. */
#define RESERVED_DESCRIPTOR_SHARE 16
#define DESCRIPTORS_MAX (1U << 20)
/* Bulk buffers come and go with each turn; the kernel need not hear of that. */
#define HEAP_RETAINED_SIZE (4 << 20)

static unsigned int raise_descriptor_limit(void)
{
	struct rlimit limit = {};

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	return MIN(limit.rlim_max, DESCRIPTORS_MAX);
}

static int start(int *fds, struct failure *failure)
{
	unsigned int descriptors = raise_descriptor_limit();
	const struct osbpf_sandbox *rows = flow_map_sandboxes(fds[START_FD_SANDBOXES]);
	int err;

	if (!rows)
		return fail(failure, errno, "the proxy cannot map the sandboxes' marks: %m");
	/* The descriptor is writable. The mapping is not, and seccomp refuses mprotect(). */
	close(fds[START_FD_SANDBOXES]);

	mallopt(M_MMAP_THRESHOLD, HEAP_RETAINED_SIZE);
	mallopt(M_TRIM_THRESHOLD, HEAP_RETAINED_SIZE);
	signal(SIGPIPE, SIG_IGN);
	loop_init();
	tenants_init(descriptors - descriptors / RESERVED_DESCRIPTOR_SHARE, rows);
	questions_init(fds[START_FD_QUESTIONS]);
	listeners_init(&(struct flow_maps){ .flows = fds[START_FD_FLOWS],
					    .queries = fds[START_FD_QUERIES],
					    .processes = fds[START_FD_PROCESSES] });
	commands_init();

	err = audit_queue_attach(&fds[START_FD_AUDIT_RING], &proxy_audit_queue)
		      ?: resolver_init() ?: relay_init();
	if (err)
		return fail(failure, err, "the proxy cannot start: %m");
	return tls_init(failure) ?: company_init(failure) ?: confine_self(failure);
}

int main(void)
{
	struct message message;
	struct failure failure;
	int err;

	if (channel_receive(PROXY_COMMAND_FD, &message) || message.fd_count != START_FD_COUNT) {
		fputs("osbpf-proxy: only the controller starts this program\n", stderr);
		return EXIT_FAILURE;
	}
	json_decref(message.body);

	err = start(message.fds, &failure);
	command_confirm(err, &failure);
	if (err)
		return EXIT_FAILURE;
	for (;;)
		loop_turn();
}
