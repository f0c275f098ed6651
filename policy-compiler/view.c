// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/view.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

/* The kernel's own limit. */
#define SYMLINKS_MAX 40

const char *path_tidy(struct arena *arena, const char *path)
{
	char *tidy = arena_text(arena, path, strlen(path)), *out = tidy;

	for (const char *at = path; *at; at++) {
		if (*at == '/' && at[1] == '.' && (!at[2] || at[2] == '/'))
			at++;
		else if (*at != '/' || (at[1] && at[1] != '/'))
			*out++ = *at;
	}
	*out = '\0';
	return *tidy || !*path ? tidy : "/";
}

const char *path_move(struct arena *arena, const char *path, const char *from, const char *to)
{
	return path_tidy(arena, arena_format(arena, "%s/%s", to, path + strlen(from)));
}

const char *view_host_path(const struct view *view, const char *path)
{
	for (uint32_t i = view->mounts.count; i--;) {
		const struct policy_mount *mount = &view->mounts.items[i];

		if (path_within(path, mount->inside))
			return path_move(view->arena, path, mount->inside, mount->host);
	}
	return path;
}

const char *view_alias(const struct view *view, const struct policy_mount *mount, const char *host)
{
	if (path_within(mount->host, host))
		return mount->inside;
	return path_within(host, mount->host)
		       ? path_move(view->arena, host, mount->host, mount->inside)
		       : NULL;
}

/* For the *at() calls, with base_of(). No component but the last is a symlink. */
static const char *name_at(const struct view *view, const char *path)
{
	const char *host = view_host_path(view, path);

	return view->root_fd < 0 ? host : host[1] ? host + 1 : ".";
}

static int base_of(const struct view *view)
{
	return view->root_fd < 0 ? AT_FDCWD : view->root_fd;
}

int view_open_directory(const struct view *view, const char *path)
{
	int fd = openat(base_of(view), name_at(view, path),
			O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

/* 0 for what is absent. The directories above a mount exist in the sandbox in any case. */
static mode_t mode_of(const struct view *view, const char *path)
{
	struct stat status;

	if (fstatat(base_of(view), name_at(view, path), &status,
		    AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0)
		return status.st_mode;
	VECTOR_FOREACH(mount, &view->mounts)
		if (path_within(mount->inside, path) && !streq(mount->inside, path))
			return S_IFDIR | S_IRWXU | S_IROTH | S_IXOTH;
	return 0;
}

/* The link's target followed by `rest`, or NULL. */
static const char *splice_link(const struct view *view, const char *link, const char *rest)
{
	char target[PATH_MAX];
	ssize_t length = readlinkat(base_of(view), name_at(view, link), target, sizeof(target));

	if (length <= 0 || (size_t)length == sizeof(target))
		return NULL;
	return arena_format(view->arena, "%.*s/%s", (int)length, target, rest);
}

static size_t parent_length(const char *path, size_t length)
{
	return length ? (size_t)((const char *)memrchr(path, '/', length) - path) : 0;
}

struct view_path view_resolve(const struct view *view, const char *path)
{
	const mode_t directory = S_IFDIR | S_IROTH;
	struct view_path result = { .mode = directory };
	const char *rest = path;
	size_t length = 0, links = 0;
	char done[PATH_MAX];

	while (*(rest += strspn(rest, "/"))) {
		const char *name = MOVE_LEAVING(rest, strchrnul(rest, '/'));
		size_t size = (size_t)(rest - name);

		if (size <= 2 && name[0] == '.' && name[size - 1] == '.') {
			length = size == 2 ? parent_length(done, length) : length;
			result.mode = directory;
			continue;
		}
		if (length + 1 + size >= sizeof(done) || links > SYMLINKS_MAX)
			return (struct view_path){ .path = path_tidy(view->arena, path),
						   .links = result.links };
		done[length++] = '/';
		memcpy(&done[length], name, size);
		length += size;
		done[length] = '\0';
		result.mode = S_ISDIR(result.mode) ? mode_of(view, done) : 0;
		if (!S_ISLNK(result.mode))
			continue;

		result.per_process = path_within(done, "/proc");
		name = result.per_process ? NULL : splice_link(view, done, rest);
		result.mode = name ? directory : 0;
		if (name) {
			struct view_link link = { arena_text(view->arena, done, length),
						  result.links };

			result.links = arena_copy(view->arena, &link, sizeof(link));
			length = *name == '/' ? 0 : parent_length(done, length);
			rest = name;
			links++;
		}
	}
	result.path = length ? arena_text(view->arena, done, length) : "/";
	result.kind = !result.mode	     ? FILE_ABSENT
		      : S_ISDIR(result.mode) ? FILE_DIRECTORY
					     : FILE_OTHER;
	return result;
}

bool view_is_writable(const struct view *view, const char *path)
{
	const char *host = view_host_path(view, path);

	VECTOR_FOREACH(tree, &view->writable)
		if (path_within(host, *tree))
			return true;
	return false;
}

const char *view_writable_link(const struct view *view, const struct view_path *resolved)
{
	for (const struct view_link *link = resolved->links; link; link = link->earlier)
		if (view_is_writable(view, link->path))
			return link->path;
	return NULL;
}

static int compare_mounts(const void *a, const void *b)
{
	return image_path_compare(((const struct policy_mount *)a)->inside,
				  ((const struct policy_mount *)b)->inside);
}

int view_open(struct view *view, const struct policy_context *context, struct arena *arena,
	      struct diagnostics *diagnostics)
{
	const struct view bare = { .root_fd = context->root_fd, .arena = arena };
	const struct position nowhere = { 0 };

	*view = bare;
	for (size_t i = 0; i < context->mount_count; i++) {
		const struct policy_mount *given = &context->mounts[i];
		struct policy_mount mount;
		struct view_path host;

		if (*given->host != '/' || *given->inside != '/')
			return diagnose(diagnostics, nowhere,
					"--mount %s:%s: both must be absolute", given->host,
					given->inside);
		host = view_resolve(&bare, given->host);
		mount = (struct policy_mount){ host.path, view_resolve(&bare, given->inside).path };
		if (host.kind == FILE_ABSENT && !context->offline)
			return diagnose(
				diagnostics, nowhere,
				"--mount %s:%s: the first path is absent or out of your reach",
				given->host, given->inside);
		/* The command gives a real path, so a workload may have made the link since. */
		if (host.links && !context->offline)
			return diagnose(
				diagnostics, nowhere,
				"--mount %s:%s: %s has become a symlink; give the real path",
				given->host, given->inside, host.links->path);
		if (streq(mount.inside, "/"))
			return diagnose(diagnostics, nowhere, "--mount %s:%s: / cannot be replaced",
					given->host, given->inside);
		vector_push(&view->mounts, mount);
	}
	vector_sort(&view->mounts, compare_mounts);
	return 0;
}

void view_close(struct view *view)
{
	free(view->mounts.items);
	free(view->writable.items);
}
