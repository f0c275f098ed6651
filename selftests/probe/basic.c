// SPDX-License-Identifier: Apache-2.0
/* Everyday operations on files, processes and sockets. */
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define FILE_MODE 0644
#define DIRECTORY_MODE 0755
#define BUFFER_SIZE 4096
#define SIGNAL_STATUS_BASE 128

static long read_some(int fd)
{
	char buffer[BUFFER_SIZE];

	return fd < 0 ? -1 : read(fd, buffer, sizeof(buffer));
}

static long open_and_write(const char *path, int flags)
{
	AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC | flags, FILE_MODE);

	return fd < 0 ? -1 : write(fd, "x", 1);
}

PROBE(read, 1)
{
	AUTO(close) int fd = open(args[0], O_RDONLY | O_CLOEXEC);

	return read_some(fd);
}

PROBE(list, 1)
{
	AUTO(close) int fd = open(args[0], O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -1 : 0;
}

PROBE(write, 1)
{
	return open_and_write(args[0], 0);
}

PROBE(append, 1)
{
	return open_and_write(args[0], O_APPEND);
}

PROBE(create, 1)
{
	return open_and_write(args[0], O_CREAT | O_EXCL);
}

PROBE(truncate, 1)
{
	return truncate(args[0], 0);
}

PROBE(unlink, 1)
{
	return unlink(args[0]);
}

PROBE(mkdir, 1)
{
	return mkdir(args[0], DIRECTORY_MODE);
}

PROBE(rmdir, 1)
{
	return rmdir(args[0]);
}

PROBE(rename, 2)
{
	return rename(args[0], args[1]);
}

PROBE(link, 2)
{
	return link(args[0], args[1]);
}

PROBE(symlink, 2)
{
	return symlink(args[0], args[1]);
}

PROBE(chmod, 2)
{
	return chmod(args[0], (mode_t)probe_number(args[1]));
}

PROBE(utimes, 1)
{
	return utimensat(AT_FDCWD, args[0], NULL, 0);
}

PROBE(chdir, 1)
{
	return chdir(args[0]);
}

/* open PATH FLAGS: the descriptor stays open, for the fd_ operations. */
PROBE(open, 2)
{
	return open(args[0], probe_number(args[1]), FILE_MODE);
}

PROBE(fd_read, 1)
{
	return read_some(probe_number(args[0]));
}

PROBE(fd_write, 2)
{
	return write(probe_number(args[0]), args[1], strlen(args[1]));
}

PROBE(fd_close, 1)
{
	return close(probe_number(args[0]));
}

PROBE(getpid, 0)
{
	return getpid();
}

PROBE(kill, 2)
{
	return kill(probe_number(args[0]), probe_number(args[1]));
}

long probe_spawn(char **argv, bool quiet)
{
	posix_spawn_file_actions_t actions;
	int status, err;
	pid_t child;

	posix_spawn_file_actions_init(&actions);
	if (quiet) {
		posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
		posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	}
	posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
	err = posix_spawn(&child, argv[0], &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	errno = err;
	if (err || waitpid(child, &status, 0) < 0)
		return -1;
	return WIFEXITED(status) ? WEXITSTATUS(status) : SIGNAL_STATUS_BASE + WTERMSIG(status);
}

/* exec PATH ARGUMENT...: the value is the child's exit status. */
PROBE(exec, 1)
{
	return probe_spawn(args, false);
}

int probe_address(const char *host, const char *port, struct sockaddr_storage *ret_address)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	socklen_t length;

	if (getaddrinfo(host, port, &hints, &found)) {
		errno = ENOENT;
		return -1;
	}
	length = found->ai_addrlen;
	memcpy(ret_address, found->ai_addr, length);
	freeaddrinfo(found);
	return (int)length;
}

PROBE(resolve, 1)
{
	struct sockaddr_storage address;

	return probe_address(args[0], NULL, &address);
}

/* connect HOST PORT: the value is the TCP socket, which stays open. */
PROBE(connect, 2)
{
	struct sockaddr_storage address;
	int length = probe_address(args[0], args[1], &address);
	AUTO(close) int fd = length < 0 ? -1 : socket(address.ss_family, SOCK_STREAM, 0);

	if (fd < 0 || connect(fd, (struct sockaddr *)&address, (socklen_t)length))
		return -1;
	return MOVE_FD(fd);
}
