// SPDX-License-Identifier: Apache-2.0
/* State that a process may hold when it is attached. */
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <sys/mman.h>

static void *latest_mapping;

/* Keeps only the mapping. */
static long map_file(const char *path, int mode, int protection, int sharing)
{
	AUTO(close) int fd = open(path, mode | O_CLOEXEC);

	latest_mapping = fd < 0 ? MAP_FAILED : mmap(NULL, 1, protection, sharing, fd, 0);
	return latest_mapping == MAP_FAILED ? -1 : 0;
}

PROBE(keep_mapped, 1)
{
	return map_file(args[0], O_RDWR, PROT_READ | PROT_WRITE, MAP_SHARED);
}

PROBE(keep_read_mapping, 1)
{
	return map_file(args[0], O_RDONLY, PROT_READ, MAP_PRIVATE);
}

/* Read-only for now, but the next two can change the file through it. */
PROBE(keep_shared_mapping, 1)
{
	return map_file(args[0], O_RDWR, PROT_READ, MAP_SHARED);
}

PROBE(mapping_unprotect, 0)
{
	return mprotect(latest_mapping, 1, PROT_READ | PROT_WRITE);
}

PROBE(mapping_punch, 0)
{
	return madvise(latest_mapping, 1, MADV_REMOVE);
}
