// SPDX-License-Identifier: Apache-2.0
/*
 * After a reload, cuts the direct and inbound connections that the new policy refuses. Marking a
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
	bool found;
};

static bool direct_is_allowed(const struct image *image, const struct osbpf_direct *direct)
{
	const struct osbpf_flow *flow = &direct->flow;
	struct in6_addr target = net_address(&direct->target);
	uint16_t port = flow->origin.dialled.port;
	struct policy_identity identity = { 0 };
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
	return connection.route == ROUTE_DIRECT;
}

static bool mark_if_refused(const void *cookie, void *context)
{
	struct revocation *revocation = context;
	int map = kernel_map(revocation->kernel, MAP_DIRECT);
	struct osbpf_direct direct;

	if (bpf_map_lookup_elem(map, cookie, &direct) ||
	    direct.flow.origin.sandbox != revocation->sandbox->row->id || !direct.complete ||
	    direct_is_allowed(revocation->sandbox->image, &direct))
		return false;
	direct.revoked = true;
	bpf_map_update_elem(map, cookie, &direct, BPF_EXIST);
	revocation->found = true;
	return false;
}

static bool port_is_open(const struct image *image, uint16_t port)
{
	return evaluate_listen(image, port).verdict == POLICY_ALLOW;
}

static bool closes_a_port(const struct image *previous, const struct image *image)
{
	struct span ports = previous->settings->listen_ports;

	for (uint32_t i = 0; i < ports.count; i++)
		if (!port_is_open(image, image_words(previous, ports)[i]))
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
	       !port_is_open(revocation->sandbox->image, socket->local.port);
}

static int add_cgroup(const char *path, void *list)
{
	cgroup_for_each_process(path, socket_list_add_process, list);
	return 0;
}

void revoke_connections(const struct kernel *kernel, const struct kernel_sandbox *sandbox,
			const struct image *previous)
{
	struct revocation revocation = { .kernel = kernel, .sandbox = sandbox };
	AUTO(socket_list_clear) struct socket_list list = { 0 };

	rows_visit(kernel_map(kernel, MAP_DIRECT), sizeof(uint64_t), mark_if_refused, &revocation);
	if (!revocation.found && !(previous && closes_a_port(previous, sandbox->image)))
		return;

	bindings_visit(kernel, sandbox->row->id, add_cgroup, &list);
	socket_list_finish(&list);
	for (size_t i = 0; i < list.count; i++)
		if (socket_is_revoked(&revocation, previous, &list.sockets[i]))
			held_socket_reset(&list.sockets[i]);
}
