// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/landlock.h"

#include "loader/monitor/monitor.h"
#include "loader/monitor/mounts.h"

#include <linux/landlock.h>
#include <sys/syscall.h>

/* What the headers of Linux 6.1 lack, each with the ABI that brought it. */
#define ABI_TRUNCATE 3
#define ACCESS_TRUNCATE (1ULL << 14)
#define ABI_SCOPES 6
#define SCOPE_ABSTRACT_UNIX_SOCKET (1ULL << 0)
#define SCOPE_SIGNAL (1ULL << 1)
#define ABI_LOGGING 7
#define RESTRICT_LOG_AFTER_EXEC (1U << 1)
#define ACCESS_RESOLVE_UNIX (1ULL << 16)

struct ruleset_attributes {
	uint64_t handled_access_fs;
	uint64_t handled_access_net;
	uint64_t scoped;
};

#define ACCESS_READ                                                                                \
	(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_WRITE_FILE (LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_WRITE                                                                               \
	(ACCESS_READ | ACCESS_WRITE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR |                         \
	 LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_MAKE_DIR |                            \
	 LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_SOCK |                              \
	 LANDLOCK_ACCESS_FS_MAKE_FIFO | LANDLOCK_ACCESS_FS_MAKE_SYM | LANDLOCK_ACCESS_FS_REFER)
#define ACCESS_NEVER (LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK)
#define ACCESS_OF_FILES                                                                            \
	(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE | ACCESS_WRITE_FILE |           \
	 ACCESS_RESOLVE_UNIX)

static bool judges_sockets(void)
{
	return !(monitor.filter_flags & SPAWN_FILTER_UNIX_SOCKETS);
}

static uint64_t handled_access(void)
{
	uint64_t access = ACCESS_WRITE | ACCESS_NEVER;

	if (monitor.landlock_abi < ABI_TRUNCATE)
		access &= ~ACCESS_TRUNCATE;
	return judges_sockets() ? access | ACCESS_RESOLVE_UNIX : access;
}

static int grant(int ruleset, int fd, uint64_t access)
{
	struct landlock_path_beneath_attr rule = { access & handled_access(), fd };

	if (file_type(fd) != S_IFDIR)
		rule.allowed_access &= ACCESS_OF_FILES;
	return syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0)
		       ? -errno
		       : 0;
}

static uint64_t access_of(const struct image_file *rule)
{
	/*
	 * Landlock cannot tell a thread's name or a child's memory from the rest of /proc. All the
	 * processes there are the sandbox's own, and only root can write the other files.
	 */
	if (streq(policy_text(rule->path), "/proc"))
		return ACCESS_READ | ACCESS_WRITE_FILE;
	return rule->access == FILE_WRITE ? ACCESS_WRITE : ACCESS_READ;
}

/* The path stays open: a rule holds for an inode, and 9p makes a new one for an unused name. */
static int grant_rule(int ruleset, const struct image_file *rule)
{
	const char *path = policy_text(rule->path);
	int fd = path_open(AT_FDCWD, path);
	int err = fd;

	if (fd == -ENOENT || fd == -ENOTDIR || fd == -EACCES) {
		if (rule->origin != FILE_FROM_POLICY || !monitor.image->settings->hard_requirement)
			return 0;
	} else if (fd == -ELOOP) {
		/* What the workload has put in the place of a grant gets nothing from it. */
		return 0;
	} else if (fd >= 0) {
		err = grant(ruleset, fd, access_of(rule));
	}
	return err ? monitor_fail(err, "cannot grant %s: %m", path) : 0;
}

/* The caller's mount namespace need not show these. */
static void grant_own_cgroups(int ruleset)
{
	const json_t *files = clearance_get("limit_files");

	for (size_t i = 0; i <= json_array_size(files); i++) {
		const json_t *path = json_array_get(files, i) ?: clearance_get("cgroup");
		AUTO(close) int fd = path_open(AT_FDCWD, json_string_value(path));

		if (fd >= 0)
			grant(ruleset, fd, ACCESS_READ);
	}
}

static int grant_paths(int ruleset)
{
	const struct image *image = monitor.image;
	int err = 0;

	FILE_RULES_FOREACH(rule) {
		if (rule->flags & FILE_OWN_CGROUP)
			grant_own_cgroups(ruleset);
		else if (!err && rule->access != FILE_DENY)
			err = grant_rule(ruleset, rule);
	}
	for (uint32_t i = 0; !err && judges_sockets() && i < image->socket_count; i++) {
		const char *path = policy_text(image->sockets[i].path);
		AUTO(close) int fd = path_open(AT_FDCWD, path);

		if (fd >= 0 && (err = grant(ruleset, fd, ACCESS_RESOLVE_UNIX)))
			return monitor_fail(err, "cannot grant the socket %s: %m", path);
	}
	return err;
}

/* /dev/stdout opens a redirected file again, by way of no granted directory. */
static void grant_stdio(int ruleset)
{
	for (int index = 0; index < STDIO_COUNT; index++) {
		int fd = monitor.plan.fds[index];
		int mode = fcntl(fd, F_GETFL) & O_ACCMODE;

		/* This fails for a memfd, which Landlock does not restrict. */
		if (file_type(fd) == S_IFREG)
			grant(ruleset, fd,
			      (mode == O_WRONLY ? 0 : LANDLOCK_ACCESS_FS_READ_FILE) |
				      (mode == O_RDONLY ? 0 : ACCESS_WRITE_FILE));
	}
}

int landlock_build(void)
{
	struct ruleset_attributes attributes = { .handled_access_fs = handled_access() };
	AUTO(close) int ruleset = -1;
	int err;

	if (monitor.landlock_abi >= ABI_SCOPES)
		attributes.scoped = SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL;
	ruleset = (int)syscall(SYS_landlock_create_ruleset, &attributes, sizeof(attributes), 0);
	if (ruleset < 0)
		return monitor_fail(errno, "cannot make a Landlock ruleset: %m");
	account_enter(&monitor.caller);
	err = grant_paths(ruleset);
	account_leave();
	grant_stdio(ruleset);
	return err ?: MOVE_FD(ruleset);
}

int landlock_enforce(int ruleset)
{
	unsigned int flags = monitor.landlock_abi >= ABI_LOGGING ? RESTRICT_LOG_AFTER_EXEC : 0;

	return syscall(SYS_landlock_restrict_self, ruleset, flags) ? -errno : 0;
}
