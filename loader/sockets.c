// SPDX-License-Identifier: Apache-2.0
#include "loader/sockets.h"

#include "common/file.h"
#include "policy-compiler/net_tables.h"

#include <netinet/tcp.h>
#include <sys/pidfd.h>

#define SOCKETS_AT_FIRST 64

union socket_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

static int read_option(int fd, int level, int name, void *value, socklen_t size)
{
	return getsockopt(fd, level, name, value, &size) < 0 ? -errno : 0;
}

static struct osbpf_endpoint endpoint_of(const union socket_address *address)
{
	bool ipv4 = address->any.sa_family == AF_INET;
	struct in6_addr ip = ipv4 ? address_from_ipv4(address->v4.sin_addr) : address->v6.sin6_addr;
	struct osbpf_endpoint endpoint = { .port = ntohs(address->v4.sin_port) };

	memcpy(&endpoint.address, &ip, sizeof(ip));
	return endpoint;
}

static void read_state(int fd, struct held_socket *socket)
{
	uint8_t state = TCP_CLOSE; /* the first field of struct tcp_info */
	int type = 0, protocol = 0;

	read_option(fd, SOL_SOCKET, SO_TYPE, &type, sizeof(type));
	read_option(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, sizeof(protocol));
	if (type == SOCK_DGRAM && protocol == IPPROTO_UDP) {
		socket->protocol = protocol;
	} else if (type == SOCK_STREAM && protocol == IPPROTO_TCP) {
		socket->protocol = protocol;
		read_option(fd, IPPROTO_TCP, TCP_INFO, &state, sizeof(state));
		socket->listening = state == TCP_LISTEN;
		socket->connected = state != TCP_LISTEN && state != TCP_CLOSE;
	}
}

/* Returns false for a socket of another family. */
static bool describe(int fd, struct held_socket *socket)
{
	union socket_address local = { 0 }, peer = { 0 };
	socklen_t size = sizeof(local);

	if (getsockname(fd, &local.any, &size) < 0 ||
	    read_option(fd, SOL_SOCKET, SO_COOKIE, &socket->cookie, sizeof(socket->cookie)) ||
	    read_option(fd, SOL_SOCKET, SO_NETNS_COOKIE, &socket->netns, sizeof(socket->netns)))
		return false;
	socket->is_unix = local.any.sa_family == AF_UNIX;
	if (local.any.sa_family != AF_INET && local.any.sa_family != AF_INET6)
		return socket->is_unix;
	socket->local = endpoint_of(&local);
	/* Unlike getpeername(), this answers during the handshake too. */
	if (read_option(fd, SOL_SOCKET, SO_PEERNAME, &peer, size) == 0) {
		socket->peer = endpoint_of(&peer);
		socket->connected = true;
	}
	read_state(fd, socket);
	return true;
}

static int list_append(struct socket_list *list, const struct held_socket *socket)
{
	if (list->count == list->capacity) {
		size_t capacity = MAX(2 * list->capacity, SOCKETS_AT_FIRST);
		struct held_socket *grown = reallocarray(list->sockets, capacity, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		list->sockets = grown;
		list->capacity = capacity;
	}
	list->sockets[list->count++] = *socket;
	return 0;
}

/* By the link's text: a stat() or close() of some other file could hang on a dead server. */
static bool link_is_socket(int dir_fd, const char *name)
{
	char start[sizeof("socket:")] = "";

	return dir_fd >= 0 && readlinkat(dir_fd, name, start, sizeof(start) - 1) > 0 &&
	       streq(start, "socket:");
}

static int add_descriptor(struct socket_list *list, int pidfd, pid_t pid, int number)
{
	struct held_socket socket = { .pid = pid, .fd = number, .stdio = number <= STDERR_FILENO };
	AUTO(close) int fd = pidfd_getfd(pidfd, number, 0);

	if (fd < 0)
		return errno == EBADF || errno == ESRCH ? 0 : -errno;
	return describe(fd, &socket) ? list_append(list, &socket) : 0;
}

int socket_list_add_process(pid_t pid, void *list)
{
	char path[sizeof("/proc/2147483647/fd")];
	AUTO(close) int pidfd = pidfd_open(pid, 0);
	AUTO(closedir) DIR *directory = NULL;
	const struct dirent *entry;
	int err = 0;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	if (pidfd >= 0)
		directory = directory_open(AT_FDCWD, path);
	if (!directory)
		return errno == ESRCH || errno == ENOENT ? 0 : -errno;
	while (!err && (entry = directory_next(directory)))
		if (link_is_socket(dirfd(directory), entry->d_name))
			err = add_descriptor(list, pidfd, pid, atoi(entry->d_name));
	return err;
}

/* Orders by the two ends. Sockets that are not connected may share them, but not a cookie. */
static int compare_ends(const void *left, const void *right)
{
	const struct held_socket *a = left, *b = right;

	if (a->netns != b->netns)
		return a->netns < b->netns ? -1 : 1;
	if (a->protocol != b->protocol)
		return a->protocol - b->protocol;
	return memcmp(&a->local, &b->local, sizeof(a->local))
		       ?: memcmp(&a->peer, &b->peer, sizeof(a->peer));
}

static int compare_sockets(const void *left, const void *right)
{
	const struct held_socket *a = left, *b = right;

	return compare_ends(a, b) ?: (a->cookie > b->cookie) - (a->cookie < b->cookie);
}

void socket_list_finish(struct socket_list *list)
{
	struct held_socket *sockets = list->sockets;
	size_t distinct = 0;

	if (list->count == 0)
		return;
	qsort(sockets, list->count, sizeof(*sockets), compare_sockets);
	for (size_t i = 0; i < list->count; i++) {
		if (distinct > 0 && sockets[distinct - 1].cookie == sockets[i].cookie)
			sockets[distinct - 1].stdio |= sockets[i].stdio;
		else
			sockets[distinct++] = sockets[i];
	}
	list->count = distinct;

	for (size_t i = 0; i < distinct; i++) {
		struct held_socket mirror = sockets[i];

		mirror.local = sockets[i].peer;
		mirror.peer = sockets[i].local;
		sockets[i].paired = sockets[i].connected && bsearch(&mirror, sockets, distinct,
								    sizeof(mirror), compare_ends);
	}
}

int held_socket_open(const struct held_socket *socket)
{
	AUTO(close) int pidfd = pidfd_open(socket->pid, 0);
	AUTO(close) int fd = pidfd < 0 ? -1 : pidfd_getfd(pidfd, socket->fd, 0);
	uint64_t cookie;

	if (fd < 0)
		return errno == EBADF || errno == ESRCH ? -ESTALE : -errno;
	if (read_option(fd, SOL_SOCKET, SO_COOKIE, &cookie, sizeof(cookie)) ||
	    cookie != socket->cookie)
		return -ESTALE;
	return MOVE_FD(fd);
}

int held_socket_reset(const struct held_socket *socket)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };
	AUTO(close) int fd = held_socket_open(socket);

	if (fd < 0)
		return fd;
	return connect(fd, &nowhere, sizeof(nowhere)) < 0 ? -errno : 0;
}

bool held_socket_is_local(const struct held_socket *socket)
{
	struct in6_addr peer = net_address(&socket->peer.address);

	return socket->connected && (address_classify(&peer) == ADDRESS_LOOPBACK ||
				     memcmp(&peer, &socket->local.address, sizeof(peer)) == 0);
}
