/* SPDX-License-Identifier: Apache-2.0 */
/* Finds a command as a shell does. */
#pragma once

#include "common/util.h"

#include <limits.h>

#define PROGRAM_DEFAULT_SEARCH "/usr/local/bin:/usr/bin:/bin"

/*
 * The absolute path, symlinks kept, of the first executable file of that name in the colon-
 * separated `search`; failing that, of the first such file at all. A name with a slash is only
 * looked for in `directory`, against which relative paths are taken. -ENOENT if there is none.
 */
int program_find(const char *name, const char *search, const char *directory,
		 char ret_path[PATH_MAX]);
