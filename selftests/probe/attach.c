// SPDX-License-Identifier: Apache-2.0
/* State that a process may hold when it is attached. */
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <sys/mman.h>

/* Keeps only the mapping. */
static long map_file(const char *path, int mode, int protection, int sharing)
{
	AUTO(close) int fd = open(path, mode | O_CLOEXEC);

	return fd < 0 || mmap(NULL, 1, protection, sharing, fd, 0) == MAP_FAILED ? -1 : 0;
}

PROBE(keep_mapped, 1)
{
	return map_file(args[0], O_RDWR, PROT_READ | PROT_WRITE, MAP_SHARED);
}

PROBE(keep_read_mapping, 1)
{
	return map_file(args[0], O_RDONLY, PROT_READ, MAP_PRIVATE);
}
