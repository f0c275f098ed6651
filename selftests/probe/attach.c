// SPDX-License-Identifier: Apache-2.0
/* State that a process may hold when it is attached. */
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <sys/mman.h>

/* Maps a file shared and writable, and keeps only the mapping. */
PROBE(keep_mapped, 1)
{
	AUTO(close) int fd = open(args[0], O_RDWR | O_CLOEXEC);

	if (fd < 0 || mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) == MAP_FAILED)
		return -1;
	return 0;
}
