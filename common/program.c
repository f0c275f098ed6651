// SPDX-License-Identifier: Apache-2.0
#include "common/program.h"

#include <sys/stat.h>

static bool join_absolute(char out[PATH_MAX], const char *directory, const char *path)
{
	while (after_prefix(path, "./") && path[2] != '/')
		path += 2;
	if (*path == '/')
		return snprintf(out, PATH_MAX, "%s", path) < PATH_MAX;
	return snprintf(out, PATH_MAX, "%s/%s", streq(directory, "/") ? "" : directory, path) <
	       PATH_MAX;
}

int program_find(const char *name, const char *search, const char *directory,
		 char ret_path[PATH_MAX])
{
	char entry[PATH_MAX];
	char path[PATH_MAX];
	struct stat status;
	int err = -ENOENT;

	if (strchr(name, '/')) {
		if (!join_absolute(path, directory, name) ||
		    (stat(path, &status) && errno != EACCES))
			return -ENOENT;
		memcpy(ret_path, path, strlen(path) + 1);
		return 0;
	}
	for (const char *next = search, *end; next; next = *end ? end + 1 : NULL) {
		bool executable;

		end = strchrnul(next, ':');
		if (snprintf(entry, sizeof(entry), "%.*s%s%s", (int)(end - next), next,
			     end > next ? "/" : "", name) >= PATH_MAX ||
		    !join_absolute(path, directory, entry) || stat(path, &status) ||
		    S_ISDIR(status.st_mode))
			continue;
		executable = access(path, X_OK) == 0;
		if (executable || err)
			memcpy(ret_path, path, strlen(path) + 1);
		err = 0;
		if (executable)
			break;
	}
	return err;
}
