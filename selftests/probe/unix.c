// SPDX-License-Identifier: Apache-2.0
/* Unix sockets. An address is a path, or "@" and an abstract name. Sockets stay open. */
#include "selftests/probe/probe.h"

#include <sys/un.h>

static socklen_t unix_address(const char *text, struct sockaddr_un *ret_address)
{
	size_t length = MIN(strlen(text), sizeof(ret_address->sun_path));

	*ret_address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(ret_address->sun_path, text, length);
	if (text[0] == '@')
		ret_address->sun_path[0] = '\0';
	return offsetof(struct sockaddr_un, sun_path) + length;
}

PROBE(unix_listen, 1)
{
	AUTO(close) int fd = socket(AF_UNIX, SOCK_STREAM, 0);
	struct sockaddr_un address;
	socklen_t length = unix_address(args[0], &address);

	if (fd < 0 || bind(fd, (struct sockaddr *)&address, length) || listen(fd, SOMAXCONN))
		return -1;
	return MOVE_FD(fd);
}

/* unix_connect ADDRESS [TYPE] */
PROBE(unix_connect, 1)
{
	AUTO(close) int fd = socket(AF_UNIX, args[1] ? probe_number(args[1]) : SOCK_STREAM, 0);
	struct sockaddr_un address;
	socklen_t length = unix_address(args[0], &address);

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, length))
		return -1;
	return MOVE_FD(fd);
}

PROBE(unix_datagram, 1)
{
	AUTO(close) int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
	struct sockaddr_un address;
	socklen_t length = unix_address(args[0], &address);

	return fd < 0 ? -1 : sendto(fd, "x", 1, 0, (struct sockaddr *)&address, length);
}

/* The value is one end. */
PROBE(unix_pair, 0)
{
	int ends[2];

	return socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ?: ends[0];
}

/* The value is the descriptor that came with the next message; EACCES if it was held back. */
PROBE(fd_receive, 1)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control;
	struct iovec data = { &(char){ 0 }, 1 };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	int fd;

	if (recvmsg(probe_number(args[0]), &message, 0) < 0)
		return -1;
	if (!CMSG_FIRSTHDR(&message)) {
		errno = message.msg_flags & MSG_CTRUNC ? EACCES : ENOMSG;
		return -1;
	}
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}
