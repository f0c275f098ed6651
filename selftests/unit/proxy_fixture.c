// SPDX-License-Identifier: Apache-2.0
#include "selftests/unit/proxy_fixture.h"

#include "controller/proxy/log.h"
#include "controller/proxy/relay.h"
#include "controller/proxy/resolver.h"
#include "loader/chain.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

struct proxy_fixture proxy_fixture = { .kernel_rows[PROXY_FIXTURE_TENANT].id =
					       PROXY_FIXTURE_TENANT };

static struct audit_queue *log_reader;

int proxy_fixture_set_up(UNUSED void **state)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, {} };
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	int fds[AUDIT_QUEUE_FDS] = { memfd_create("log", 0) };
	struct failure failure;

	signal(SIGPIPE, SIG_IGN);
	loop_init();
	tenants_init(PROXY_FIXTURE_SOCKETS, proxy_fixture.kernel_rows);
	if (listener < 0 || bind(listener, &address, sizeof(address)) ||
	    listen(listener, SOMAXCONN) ||
	    getsockname(listener, &address, &(socklen_t){ sizeof(address) }) ||
	    audit_queue_open(fds[0], &log_reader))
		return -1;
	proxy_fixture.listener = listener;
	proxy_fixture.port = ntohs(address.sin_port);
	fds[1] = dup(audit_queue_doorbell(log_reader));
	return audit_queue_attach(fds, &proxy_audit_queue) ?: resolver_init() ?: relay_init()
							   ?: tls_init(&failure);
}

static void count_denial(struct audit_event *event, UNUSED void *context)
{
	proxy_fixture.denials += event->verdict == AUDIT_VERDICT_DENIED;
}

static void nothing(UNUSED struct task *task)
{
}

/* A waiting task keeps the turn from blocking. */
void proxy_fixture_turn(void)
{
	static struct task task = { .run = nothing };

	task_schedule(&task);
	loop_turn();
	audit_queue_drain(log_reader, count_denial, NULL);
}

struct osbpf_flow proxy_fixture_flow(const char *host)
{
	struct osbpf_flow flow = { .origin.dialled.port = proxy_fixture.port };

	snprintf(flow.host, sizeof(flow.host), "%s", host);
	chain_add(&flow.chain, OSBPF_CHAIN_REAL, PROXY_FIXTURE_BINARY);
	return flow;
}

int proxy_fixture_connect(uint32_t tenant, const struct osbpf_flow *flow)
{
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	session_start(tenant_find(tenant), ends[0], flow);
	return ends[1];
}

void proxy_fixture_assert_released(uint32_t id)
{
	struct tenant *tenant = tenant_ref(tenant_find(id));

	tenant_remove(id);
	for (int i = 0; i < PROXY_FIXTURE_TURNS_MAX && tenant->references > 1; i++) {
		AUTO(close) int stray = accept(proxy_fixture.listener, NULL, NULL);

		proxy_fixture_turn();
	}
	assert_int_equal(tenant->sockets, 0);
	assert_int_equal(tenant->exchanges, 0);
	assert_int_equal(tenant->idle_upstreams, 0);
	assert_int_equal(tenant->collected_size, 0);
	assert_int_equal(tenant->buffered_size, 0);
	assert_int_equal(tenant->references, 1);
	tenant_unref(tenant);
}
