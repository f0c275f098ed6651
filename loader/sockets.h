/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the IP and unix sockets that other processes hold, and resets their connections. */
#pragma once

#include "bpf/abi.h"
#include "common/util.h"

struct held_socket {
	pid_t pid; /* one of its holders */
	int fd;	   /* in that process */
	uint64_t cookie;
	uint64_t netns;
	bool is_unix; /* then none of the rest is set, but `stdio` */
	int protocol; /* 0 for anything but TCP and UDP */
	bool stdio;   /* for some holder */
	bool listening;
	bool connected;
	bool paired; /* the other end of its connection is in the list too */
	struct osbpf_endpoint local, peer;
};

/* Starts zeroed. */
struct socket_list {
	struct held_socket *sockets;
	size_t count, capacity;
};

/* Adds a process's sockets; fits cgroup_for_each_process(). One that has ended adds none. */
int socket_list_add_process(pid_t pid, void *list);

/* Once all are added: merges the holders of each socket, and sets `paired`. */
void socket_list_finish(struct socket_list *list);

static inline void socket_list_clear_at_scope_end(struct socket_list *list)
{
	free(list->sockets);
}

/* A descriptor of the caller's own for the socket; -ESTALE if its holder has closed it. */
int held_socket_open(const struct held_socket *socket);

/* Aborts a TCP connection: both ends see ECONNRESET. A listener stops listening. */
int held_socket_reset(const struct held_socket *socket);

/* Whether it is a connection between two ends on this host. */
bool held_socket_is_local(const struct held_socket *socket);
