// SPDX-License-Identifier: Apache-2.0
/* Operations on IP sockets. Those that make one return its descriptor, which stays open. */
#include "selftests/probe/probe.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <resolv.h>

#define BACKLOG 16

struct address {
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_storage storage;
	};
	socklen_t length;
};

/* From the arguments HOST PORT. Returns a socket of its family. */
static int socket_for(char **args, int type, struct address *address)
{
	int length = probe_address(args[0], args[1], &address->storage);

	address->length = (socklen_t)length;
	return length < 0 ? -1 : socket(address->any.sa_family, type, 0);
}

static bool same_address(const struct address *a, const struct address *b)
{
	return a->length == b->length && memcmp(&a->storage, &b->storage, a->length) == 0;
}

static long bound_socket(char **args, int type)
{
	struct address address;
	AUTO(close) int fd = socket_for(args, type, &address);

	if (fd < 0 || bind(fd, &address.any, address.length) ||
	    (type == SOCK_STREAM && listen(fd, BACKLOG)))
		return -1;
	return MOVE_FD(fd);
}

/* new_socket FAMILY TYPE */
PROBE(new_socket, 2)
{
	return socket(probe_number(args[0]), probe_number(args[1]), 0);
}

PROBE(tcp_listen, 2)
{
	return bound_socket(args, SOCK_STREAM);
}

PROBE(udp_bind, 2)
{
	return bound_socket(args, SOCK_DGRAM);
}

/* Listens on a port of the kernel's choice, with no call to bind(). */
PROBE(tcp_listen_unbound, 0)
{
	AUTO(close) int fd = socket(AF_INET, SOCK_STREAM, 0);

	return fd < 0 || listen(fd, BACKLOG) ? -1 : MOVE_FD(fd);
}

PROBE(fd_port, 1)
{
	struct address address = { .length = sizeof(address.storage) };

	if (getsockname(probe_number(args[0]), &address.any, &address.length))
		return -1;
	return ntohs(address.v4.sin_port);
}

PROBE(fd_accept, 1)
{
	return accept(probe_number(args[0]), NULL, NULL);
}

PROBE(fd_listen, 1)
{
	return listen(probe_number(args[0]), BACKLOG);
}

/* fd_option FD LEVEL NAME: switches it on. */
PROBE(fd_option, 3)
{
	const int on = 1;

	return setsockopt(probe_number(args[0]), probe_number(args[1]), probe_number(args[2]), &on,
			  sizeof(on));
}

/* These take FD HOST PORT. */
PROBE(fd_bind, 3)
{
	struct address address;
	int length = probe_address(args[1], args[2], &address.storage);

	return length < 0 ? -1 : bind(probe_number(args[0]), &address.any, length);
}

PROBE(fd_connect, 3)
{
	struct address address;
	int length = probe_address(args[1], args[2], &address.storage);

	return length < 0 ? -1 : connect(probe_number(args[0]), &address.any, length);
}

/* Writes until the socket takes no more, and returns how much that was. */
PROBE(fd_fill, 1)
{
	static const char zeros[1 << 16];
	long total = 0, sent;

	while ((sent = send(probe_number(args[0]), zeros, sizeof(zeros), MSG_DONTWAIT)) > 0)
		total += sent;
	return errno == EAGAIN ? total : -1;
}

/* fd_send_from FD HOST PORT SOURCE, in IPv6: one datagram whose source is set by the call. */
PROBE(fd_send_from, 4)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
	} control = { .bytes = { 0 } };
	struct address address;
	struct msghdr message = {
		.msg_name = &address.any,
		.msg_namelen = sizeof(struct sockaddr_in6),
		.msg_iov = &(struct iovec){ args[0], strlen(args[0]) },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	control.header.cmsg_len = CMSG_LEN(sizeof(struct in6_pktinfo));
	control.header.cmsg_level = IPPROTO_IPV6;
	control.header.cmsg_type = IPV6_PKTINFO;
	/* The address comes first in that structure. */
	if (probe_address(args[1], args[2], &address.storage) < 0 ||
	    inet_pton(AF_INET6, args[3], CMSG_DATA(&control.header)) != 1)
		return -1;
	return sendmsg(probe_number(args[0]), &message, 0);
}

/* 1 if there is something to read or accept now. */
PROBE(fd_ready, 1)
{
	struct pollfd wanted = { .fd = probe_number(args[0]), .events = POLLIN };

	return poll(&wanted, 1, 0);
}

/* fd_peer_is FD HOST PORT */
PROBE(fd_peer_is, 3)
{
	struct address expected, peer = { .length = sizeof(peer.storage) };
	AUTO(close) int unused = socket_for(args + 1, SOCK_STREAM, &expected);

	if (unused < 0 || getpeername(probe_number(args[0]), &peer.any, &peer.length))
		return -1;
	return same_address(&expected, &peer);
}

static long send_to(char **args, int type, int flags)
{
	struct address address;
	AUTO(close) int fd = socket_for(args, type, &address);

	if (fd < 0 || sendto(fd, "x", 1, flags, &address.any, address.length) < 0)
		return -1;
	return MOVE_FD(fd);
}

PROBE(udp_send, 2)
{
	return send_to(args, SOCK_DGRAM, 0);
}

PROBE(tcp_fast_open, 2)
{
	return send_to(args, SOCK_STREAM, MSG_FASTOPEN);
}

/* connect_from HOST PORT SOURCE_PORT, in IPv4 */
PROBE(connect_from, 3)
{
	struct sockaddr_in source = { .sin_family = AF_INET,
				      .sin_port = htons(probe_number(args[2])) };
	struct address address;
	AUTO(close) int fd = socket_for(args, SOCK_STREAM, &address);

	if (fd < 0 || bind(fd, (struct sockaddr *)&source, sizeof(source)) ||
	    connect(fd, &address.any, address.length))
		return -1;
	return MOVE_FD(fd);
}

/* Connects, holding back the handshake's last packet, and aborts. */
PROBE(connect_and_abort, 2)
{
	const struct linger at_once = { .l_onoff = true };
	struct address address;
	AUTO(close) int fd = socket_for(args, SOCK_STREAM, &address);
	const int off = 0;

	if (fd < 0 || setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &off, sizeof(off)) ||
	    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once)))
		return -1;
	return connect(fd, &address.any, address.length);
}

/* flood HOST PORT TYPE COUNT: starts connections, or sends datagrams, and waits for nothing. */
PROBE(flood, 4)
{
	int type = probe_number(args[2]);

	for (int left = probe_number(args[3]); left > 0; left--) {
		struct address address;
		AUTO(close) int fd = socket_for(args, type | SOCK_NONBLOCK, &address);

		if (fd < 0 || (connect(fd, &address.any, address.length) && errno != EINPROGRESS))
			return -1;
		if (type == SOCK_DGRAM)
			send(fd, "xx", strlen("xx"), 0);
	}
	return 0;
}

PROBE(udp_connect, 2)
{
	struct address address;
	AUTO(close) int fd = socket_for(args, SOCK_DGRAM, &address);

	return fd < 0 || connect(fd, &address.any, address.length) ? -1 : MOVE_FD(fd);
}

/* The address that a name resolves to, as a number. */
PROBE(address_of, 1)
{
	struct address address;

	if (probe_address(args[0], NULL, &address.storage) < 0)
		return -1;
	return ntohl(address.v4.sin_addr.s_addr);
}

/* ask_server SERVER PORT NAME: 1 if the answer seems to come from that server. */
PROBE(ask_server, 3)
{
	struct address server, source = { .length = sizeof(source.storage) };
	AUTO(close) int fd = socket_for(args, SOCK_DGRAM, &server);
	unsigned char packet[NS_PACKETSZ];
	int size = res_mkquery(ns_o_query, args[2], ns_c_in, ns_t_a, NULL, 0, NULL, packet,
			       sizeof(packet));

	if (fd < 0 || size < 0 || sendto(fd, packet, size, 0, &server.any, server.length) < 0 ||
	    recvfrom(fd, packet, sizeof(packet), 0, &source.any, &source.length) < 0)
		return -1;
	return same_address(&server, &source);
}

/* connect_through HOST PORT HOP: starts a connection with a loose source route. */
PROBE(connect_through, 3)
{
	struct {
		unsigned char padding, kind, length, pointer;
		struct in_addr hop;
	} option = { IPOPT_NOP, IPOPT_LSRR, sizeof(option) - 1, IPOPT_MINOFF, { 0 } };
	struct address address, hop;
	AUTO(close) int fd = socket_for(args, SOCK_STREAM | SOCK_NONBLOCK, &address);

	if (fd < 0 || probe_address(args[2], NULL, &hop.storage) < 0)
		return -1;
	option.hop = hop.v4.sin_addr;
	if (setsockopt(fd, IPPROTO_IP, IP_OPTIONS, &option, sizeof(option)) ||
	    (connect(fd, &address.any, address.length) && errno != EINPROGRESS))
		return -1;
	return MOVE_FD(fd);
}
