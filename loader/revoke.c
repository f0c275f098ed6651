// SPDX-License-Identifier: Apache-2.0
/*
 * After a reload or a new mark, cuts the direct and inbound connections now refused. Flagging a
 * direct one stops its packets; the reset then tells both ends.
 */
#include "common/cgroup.h"
#include "loader/chain.h"
#include "loader/kernel_private.h"
#include "loader/rows.h"
#include "loader/sockets.h"
#include "policy-compiler/evaluate.h"
#include "policy-compiler/net_tables.h"

#include <bpf/bpf.h>

struct revocation {
	const struct kernel *kernel;
	const struct kernel_sandbox *sandbox;
	uint32_t marks;
	bool found;
};

static bool direct_is_allowed(const struct image *image, const struct osbpf_direct *direct,
			      uint32_t marks)
{
	const struct osbpf_flow *flow = &direct->flow;
	struct in6_addr target = net_address(&direct->target);
	uint16_t port = flow->origin.dialled.port;
	struct policy_identity identity = { .marks = marks };
	struct policy_connection connection;
	struct decision decision;

	chain_to_identity(&flow->chain, image, &identity);
	if (flow->host[0])
		decision = evaluate_connect(image, &identity, flow->host, port, &connection);
	else
		decision = evaluate_connect_address(image, &identity, &target, port, &connection);
	if (decision.verdict == POLICY_DENY ||
	    (flow->host[0] && !evaluate_address(&connection, &target)))
		return false;
	/* Rules that now need the proxy cannot be applied to a connection that bypasses it. */
	return connection.route == ROUTE_DIRECT && !evaluate_is_diverted(image, flow->host);
}

/* The connection is allowed under `marks`, and under any set of those that are not returned. */
static uint32_t marks_that_close(const struct image *image, const struct osbpf_direct *direct,
				 uint32_t marks)
{
	uint32_t closing = 0;

	for (uint32_t rule = 0; rule < image->flow_count; rule++) {
		if (direct_is_allowed(image, direct, marks | 1U << rule))
			marks |= 1U << rule;
		else
			closing |= 1U << rule;
	}
	return closing;
}

static bool judge_again(const void *cookie, void *context)
{
	struct revocation *revocation = context;
	const struct image *image = revocation->sandbox->image;
	int map = kernel_map(revocation->kernel, MAP_DIRECT);
	struct osbpf_direct direct;

	if (bpf_map_lookup_elem(map, cookie, &direct) ||
	    direct.flow.origin.sandbox != revocation->sandbox->row->id || !direct.complete ||
	    direct.revoked || (direct.flow.origin.flags & OSBPF_BINDING_AUDIT))
		return false;
	if (direct_is_allowed(image, &direct, revocation->marks)) {
		uint32_t closed_by = marks_that_close(image, &direct, revocation->marks);

		if (closed_by == direct.closed_by)
			return false;
		direct.closed_by = closed_by;
	} else {
		direct.revoked = revocation->found = true;
	}
	bpf_map_update_elem(map, cookie, &direct, BPF_EXIST);
	return false;
}

static bool port_is_open(const struct image *image, uint16_t port)
{
	return evaluate_listen(image, port).verdict == POLICY_ALLOW;
}

static bool port_stays_open(const struct revocation *revocation, uint16_t port)
{
	return !revocation->marks && port_is_open(revocation->sandbox->image, port);
}

static bool closes_a_port(const struct revocation *revocation, const struct image *previous)
{
	struct span ports = previous->settings->listen_ports;

	for (uint32_t i = 0; i < ports.count; i++)
		if (!port_stays_open(revocation, image_words(previous, ports)[i]))
			return true;
	return false;
}

static bool socket_is_revoked(const struct revocation *revocation, const struct image *previous,
			      const struct held_socket *socket)
{
	struct osbpf_direct direct;

	if (socket->protocol != IPPROTO_TCP || !socket->connected)
		return false;
	if (!bpf_map_lookup_elem(kernel_map(revocation->kernel, MAP_DIRECT), &socket->cookie,
				 &direct))
		return direct.revoked;
	return previous && !socket->paired && held_socket_is_local(socket) &&
	       port_is_open(previous, socket->local.port) &&
	       !port_stays_open(revocation, socket->local.port);
}

static int add_cgroup(const char *path, void *list)
{
	cgroup_for_each_process(path, socket_list_add_process, list);
	return 0;
}

void revoke_connections(const struct kernel *kernel, const struct kernel_sandbox *sandbox,
			const struct image *previous)
{
	struct revocation revocation = { .kernel = kernel,
					 .sandbox = sandbox,
					 .marks = sandbox->row->marks };
	AUTO(socket_list_clear) struct socket_list list = { 0 };

	rows_visit(kernel_map(kernel, MAP_DIRECT), sizeof(uint64_t), judge_again, &revocation);
	if (!revocation.found && !(previous && closes_a_port(&revocation, previous)))
		return;

	bindings_visit(kernel, sandbox->row->id, add_cgroup, &list);
	socket_list_finish(&list);
	for (size_t i = 0; i < list.count; i++)
		if (socket_is_revoked(&revocation, previous, &list.sockets[i]))
			held_socket_reset(&list.sockets[i]);
}
