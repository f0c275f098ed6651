// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/interpreter.h"

#include <fnmatch.h>

bool interpreter_of_script(int fd, char ret_path[INTERPRETER_SIZE_MAX])
{
	char head[INTERPRETER_SIZE_MAX + 1] = {};
	const char *word;

	if (pread(fd, head, INTERPRETER_SIZE_MAX, 0) < 0 || !(word = after_prefix(head, "#!")))
		return false;
	word += strspn(word, " \t");
	snprintf(ret_path, INTERPRETER_SIZE_MAX, "%.*s", (int)strcspn(word, " \t\n"), word);
	return true;
}

bool interpreter_is_loader(const char *path)
{
	return (after_prefix(path, "/lib") || after_prefix(path, "/usr/lib")) &&
	       fnmatch("ld-*.so*", basename(path), 0) == 0;
}
