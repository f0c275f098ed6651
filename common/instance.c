// SPDX-License-Identifier: Apache-2.0
#include "common/instance.h"

#include "common/file.h"

#include <libgen.h>
#include <sys/socket.h>
#include <sys/un.h>

const char *instance_dir(void)
{
	const char *chosen = getenv(INSTANCE_VARIABLE);

	return chosen && *chosen ? chosen : INSTANCE_DEFAULT_DIR;
}

/* Goes through the descriptor because the directory's path may not fit in sun_path. */
static struct sockaddr_un socket_address(int state_fd)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" INSTANCE_SOCKET,
		 state_fd);
	return address;
}

int instance_connect(void)
{
	AUTO(close) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	AUTO(close) int state_fd = fd < 0 ? -1 : open(instance_dir(), O_PATH | O_CLOEXEC);
	struct sockaddr_un address = socket_address(state_fd);

	if (state_fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address)))
		return errno == ENOENT ? -ECONNREFUSED : -errno;
	return MOVE_FD(fd);
}

int instance_listen(int state_fd)
{
	AUTO(close) int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct sockaddr_un address = socket_address(state_fd);

	unlinkat(state_fd, INSTANCE_SOCKET, 0);
	/* Anyone may connect: the controller checks each peer's groups, and says why it refuses. */
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
	    fchmodat(state_fd, INSTANCE_SOCKET, 0666, 0) || listen(fd, SOMAXCONN))
		return -errno;
	return MOVE_FD(fd);
}

int instance_program(const char *name, char ret_path[PATH_MAX])
{
	char self[PATH_MAX] = {};
	const char *directory;
	int length;

	if (readlink("/proc/self/exe", self, sizeof(self) - 1) < 0)
		return -errno;
	directory = dirname(self);
	length = snprintf(ret_path, PATH_MAX, "%s/%s%s", directory,
			  strstr(directory, "/libexec/osbpf") ? "" : "../libexec/osbpf/", name);
	return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}
