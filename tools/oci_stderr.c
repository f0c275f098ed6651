// SPDX-License-Identifier: Apache-2.0
#include "tools/oci_stderr.h"

#include "common/file.h"

#include <argz.h>
#include <sys/pidfd.h>

bool oci_stderr_is_discarded(void)
{
	struct stat ours, null;

	return fstat(STDERR_FILENO, &ours) == 0 && stat("/dev/null", &null) == 0 &&
	       S_ISCHR(ours.st_mode) && ours.st_rdev == null.st_rdev;
}

void oci_stderr_borrow(int pidfd)
{
	AUTO(close) int fd = pidfd_getfd(pidfd, STDERR_FILENO, 0);

	if (fd >= 0)
		dup2(fd, STDERR_FILENO);
}

void oci_stderr_refer_from_log(const char *arguments, size_t size)
{
	AUTO(close) int fd = -1;
	const char *word;

	for (word = arguments; word && !streq(word, "--log");)
		word = argz_next(arguments, size, word);
	if (word && (word = argz_next(arguments, size, word)))
		fd = open(word, O_WRONLY | O_APPEND | O_CLOEXEC);
	if (fd >= 0)
		dprintf(fd, "{\"level\":\"error\",\"msg\":\"osbpf: see the standard error\"}\n");
}
