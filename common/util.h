/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Ownership and error conventions of the whole tree: functions return 0 or a negative errno,
 * `ret_` outputs are written only on success, and destructors accept NULL.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))
#define UNUSED __attribute__((unused))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* `AUTO(image_free) struct image *image = NULL;` calls the destructor when the scope ends. */
#define AUTO(destructor) __attribute__((cleanup(destructor##_at_scope_end)))
#define DEFINE_AUTO(type, destructor)                                                              \
	static inline void destructor##_at_scope_end(__typeof__(type) *variable)                   \
	{                                                                                          \
		if (*variable)                                                                     \
			destructor(*variable);                                                     \
	}

/* Takes the value out of an AUTO variable. */
#define MOVE_LEAVING(variable, empty)                                                              \
	({                                                                                         \
		__typeof__(variable) moved_ = (variable);                                          \
		(variable) = (empty);                                                              \
		moved_;                                                                            \
	})
#define MOVE(pointer) MOVE_LEAVING(pointer, NULL)
#define MOVE_FD(fd) MOVE_LEAVING(fd, -1)

static inline void free_at_scope_end(void *variable)
{
	free(*(void **)variable);
}

static inline void close_at_scope_end(int *fd)
{
	int saved = errno;

	if (*fd >= 0)
		close(*fd);
	*fd = -1;
	errno = saved;
}

DEFINE_AUTO(FILE *, fclose)

static inline bool streq(const char *a, const char *b)
{
	return strcmp(a, b) == 0;
}

/* Returns what follows the prefix, or NULL. */
static inline const char *after_prefix(const char *text, const char *prefix)
{
	size_t length = strlen(prefix);

	return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

/* Whether a normalised absolute path is the directory itself or lies below it. */
static inline bool path_within(const char *path, const char *directory)
{
	const char *rest = after_prefix(path, directory);

	return rest && (*rest == '\0' || *rest == '/' || streq(directory, "/"));
}
