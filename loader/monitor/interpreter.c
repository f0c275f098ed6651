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
	static const char *const directories[] = { "/lib", "/lib64", "/usr/lib", "/usr/lib64" };

	for (size_t i = 0; i < ARRAY_SIZE(directories); i++)
		if (path_within(path, directories[i]))
			return fnmatch("ld-*.so*", basename(path), 0) == 0;
	return false;
}
