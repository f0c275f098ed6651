// SPDX-License-Identifier: Apache-2.0
#include "controller/netns.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "controller/proxy_link.h"
#include "controller/sandbox.h"
#include "loader/kernel.h"

#include <netinet/in.h>
#include <sched.h>

/* Listeners keep a namespace alive, so those of other namespaces are looked over this often. */
static const struct timeval review_interval = { .tv_sec = 30 };
static const struct timeval rescan_delay = { .tv_usec = 50000 };
/* The kernel doubles it. Half of that holds a burst of several hundred queries. */
static const int query_buffer_size = 512 << 10;

static const struct {
	int family, type;
} listener_kinds[] = {
	{ AF_INET, SOCK_STREAM },
	{ AF_INET, SOCK_DGRAM },
	{ AF_INET6, SOCK_STREAM },
	{ AF_INET6, SOCK_DGRAM },
};

struct served {
	ino_t inode;
	uint64_t cookie;
	bool in_use;
	int listeners[ARRAY_SIZE(listener_kinds)];
	UT_hash_handle hh;
};

static struct {
	struct served *all;
	int own_fd;
	ino_t own_inode;
	struct event *review, *rescan;
} namespaces = { .own_fd = -1 };

static int listener_open(int family, int type)
{
	const struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	const struct sockaddr_in v4 = { .sin_family = AF_INET,
					.sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	AUTO(close) int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const int on = 1;

	/* A new namespace's loopback has no address until someone brings it up. */
	if (fd < 0 || setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on)) < 0)
		return -errno;
	if (family == AF_INET ? bind(fd, (const struct sockaddr *)&v4, sizeof(v4))
			      : bind(fd, (const struct sockaddr *)&v6, sizeof(v6)))
		return -errno;
	if (type == SOCK_STREAM && listen(fd, SOMAXCONN) < 0)
		return -errno;
	if (type == SOCK_DGRAM &&
	    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &query_buffer_size, sizeof(int)) < 0)
		return -errno;
	return MOVE_FD(fd);
}

static int listeners_open(struct served *served)
{
	socklen_t size = sizeof(served->cookie);

	for (size_t i = 0; i < ARRAY_SIZE(listener_kinds); i++) {
		int fd = listener_open(listener_kinds[i].family, listener_kinds[i].type);

		if (fd < 0 && fd != -EAFNOSUPPORT)
			return fd;
		served->listeners[i] = fd;
	}
	if (getsockopt(served->listeners[0], SOL_SOCKET, SO_NETNS_COOKIE, &served->cookie, &size))
		return -errno;
	return 0;
}

static int listeners_open_in(struct served *served, int netns_fd)
{
	int err;

	if (served->inode == namespaces.own_inode)
		return listeners_open(served);
	if (setns(netns_fd, CLONE_NEWNET) < 0)
		return -errno;
	err = listeners_open(served);
	/* Children started from a workload's namespace would be at its mercy. */
	if (setns(namespaces.own_fd, CLONE_NEWNET) < 0)
		abort();
	return err;
}

static int listeners_publish(const struct served *served)
{
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(served->listeners) && !err; i++) {
		int fd = served->listeners[i];

		if (fd >= 0)
			err = kernel_listener_add(controller.kernel, fd)
				      ?: proxy_link_add_listener(controller.proxy, served->cookie,
								 fd);
	}
	return err;
}

static void served_drop(struct served *served)
{
	HASH_DEL(namespaces.all, served);
	kernel_listeners_remove(controller.kernel, served->cookie);
	if (controller.proxy)
		proxy_link_remove_listeners(controller.proxy, served->cookie);
	for (size_t i = 0; i < ARRAY_SIZE(served->listeners); i++)
		close_at_scope_end(&served->listeners[i]);
	free(served);
}

int netns_serve(int netns_fd, struct failure *failure)
{
	struct served *served;
	struct stat status;
	int err;

	if (fstat(netns_fd, &status) < 0)
		return fail(failure, errno, "cannot identify a network namespace: %m");
	HASH_FIND(hh, namespaces.all, &status.st_ino, sizeof(status.st_ino), served);
	if (served) {
		served->in_use = true;
		return 0;
	}

	served = malloc(sizeof(*served));
	if (!served)
		return fail(failure, ENOMEM, "%m");
	*served = (struct served){ .inode = status.st_ino, .in_use = true };
	memset(served->listeners, -1, sizeof(served->listeners));
	HASH_ADD(hh, namespaces.all, inode, sizeof(served->inode), served);
	err = listeners_open_in(served, netns_fd) ?: listeners_publish(served);
	if (err) {
		served_drop(served);
		return fail(failure, err, "cannot listen in the network namespace %ju: %m",
			    (uintmax_t)status.st_ino);
	}
	if (served->inode != namespaces.own_inode && !evtimer_pending(namespaces.review, NULL))
		evtimer_add(namespaces.review, &review_interval);
	return 0;
}

int netns_serve_process(pid_t pid, void *failure)
{
	char path[sizeof("/proc/2147483647/ns/net")];
	AUTO(close) int fd = -1;

	snprintf(path, sizeof(path), "/proc/%d/ns/net", pid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0)
		return netns_serve(fd, failure);
	if (errno == ENOENT || errno == ESRCH)
		return 0;
	return fail(failure, errno, "cannot open %s: %m", path);
}

static int serve_or_warn(pid_t pid, void *context UNUSED)
{
	struct failure failure;

	if (netns_serve_process(pid, &failure))
		controller_warn("%s", failure.text);
	return 0;
}

static void serve_members(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	for (const struct sandbox *box = sandbox_first(); box; box = sandbox_next(box))
		for (const struct member *member = box->members; member; member = member->next)
			cgroup_for_each_process(member->path, serve_or_warn, NULL);
}

/* Drops a namespace that nothing has been seen in, or asked for, over a whole interval. */
static void review(evutil_socket_t fd, short what, void *context)
{
	struct served *served, *next;

	serve_members(fd, what, context);
	HASH_ITER(hh, namespaces.all, served, next) {
		if (served->in_use || served->inode == namespaces.own_inode)
			served->in_use = false;
		else
			served_drop(served);
	}
	if (HASH_COUNT(namespaces.all) > 1)
		evtimer_add(namespaces.review, &review_interval);
}

void netns_rescan(void)
{
	if (namespaces.rescan && !evtimer_pending(namespaces.rescan, NULL))
		evtimer_add(namespaces.rescan, &rescan_delay);
}

int netns_start(struct failure *failure)
{
	struct stat status;
	int err;

	namespaces.own_fd = open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (namespaces.own_fd < 0 || fstat(namespaces.own_fd, &status) < 0)
		return fail(failure, errno, "cannot open the controller's network namespace: %m");
	namespaces.own_inode = status.st_ino;
	namespaces.review = evtimer_new(controller.events, review, NULL);
	namespaces.rescan = evtimer_new(controller.events, serve_members, NULL);
	if (!namespaces.review || !namespaces.rescan)
		return fail(failure, ENOMEM, "%m");

	err = netns_serve(namespaces.own_fd, failure);
	if (!err)
		serve_members(-1, 0, NULL);
	return err;
}

void netns_stop(void)
{
	while (namespaces.all)
		served_drop(namespaces.all);
	if (namespaces.review)
		event_free(MOVE(namespaces.review));
	if (namespaces.rescan)
		event_free(MOVE(namespaces.rescan));
	close_at_scope_end(&namespaces.own_fd);
}
