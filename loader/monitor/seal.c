// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/seal.h"

#include "loader/monitor/hide.h"
#include "loader/monitor/layers.h"

#define READ_ONLY (MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID)

/* What is done for one file rule. */
struct step {
	int tree;    /* to mount at the rule's path, or -1 */
	bool hidden; /* the path, or one above it, is covered by an empty directory */
	bool hides;
	bool owners_hidden;
};

static bool narrows(const struct image_file *rule)
{
	return rule_parent(rule) && rule->access < rule_parent(rule)->access;
}

static bool is_public_only(const struct image_file *rule)
{
	return (rule->flags & FILE_WORLD_READABLE) &&
	       !(rule_parent(rule) && rule_parent(rule)->access != FILE_DENY);
}

/* The same check as at load, since the host may have changed. */
static int check_narrowing(const struct image_file *rule, int fd)
{
	const char *path = policy_text(rule->path);
	bool is_listed = rule->origin == FILE_FROM_POLICY;

	/* Such an entry was skipped at load. A verdict on it now would be with root's knowledge. */
	if (!(rule->flags & FILE_NARROWS) ||
	    (rule->access == FILE_READ && rule->kind == FILE_ABSENT))
		return 0;
	if (fd == -ENOENT && !is_listed)
		return 0;
	if (fd < 0 && fd != -ENOENT)
		return monitor_fail(fd, "cannot protect %s: %m", path);
	if (is_listed && file_type(fd) != S_IFDIR)
		return monitor_fail(
			ENOTDIR,
			"%s:%u: %s is no longer a directory, so Landlock cannot protect "
			"it; restore it, or load the policy again",
			image_source_name(monitor.image, rule->at), rule->at.line, path);
	return 0;
}

/* Writing to a device or a pipe needs no writable mount, and sysfs gets none. */
static bool needs_writable_mount(const char *path, mode_t type)
{
	return (type == S_IFDIR || type == S_IFREG) && !streq(path, "/dev/pts") &&
	       !path_within(path, "/sys") && !path_within(path, "/proc");
}

/* Copies a mount while it still has the host's flags. */
static int plan_grant(const struct image_file *rule, int fd, bool covered, struct step *step)
{
	const char *path = policy_text(rule->path);
	const struct image_file *parent = rule_parent(rule);
	bool inherited = parent && parent->access == FILE_WRITE;
	mode_t type = file_type(fd);
	uint64_t attributes =
		MOUNT_ATTR_NOSUID | (path_within(path, "/dev") ? 0 : MOUNT_ATTR_NODEV);

	if (streq(path, "/proc") ||
	    (rule->access == FILE_WRITE && needs_writable_mount(path, type))) {
		if (inherited)
			return 0;
	} else if (covered || (inherited && rule->access == FILE_READ)) {
		attributes |= READ_ONLY;
	} else {
		return 0;
	}
	step->tree = tree_clone(fd, attributes);
	return step->tree < 0 ? monitor_fail(step->tree, "cannot mount %s: %m", path) : 0;
}

static bool may_need_mount(const struct image_file *rule, bool covered)
{
	bool is_baseline_device = rule->origin == FILE_FROM_BASELINE && rule->kind == FILE_OTHER;

	if (rule->flags & FILE_OWN_CGROUP)
		return false;
	return covered || narrows(rule) || is_public_only(rule) ||
	       (rule->access == FILE_WRITE && !is_baseline_device) ||
	       streq(policy_text(rule->path), "/proc");
}

static int open_rule(const struct image_file *rule, bool hidden)
{
	const char *path = policy_text(rule->path);

	/* A way through a cover passes over the modes of the real directories. */
	if (!narrows(rule) || hidden)
		return monitor_open_as_caller(AT_FDCWD, path);
	return rule->kind == FILE_ABSENT && rule->origin == FILE_FROM_POLICY
		       ? hide_open_unseen(path)
		       : hide_open(path);
}

static int plan_step(const struct image_file *rule, struct step *steps)
{
	const char *path = policy_text(rule->path);
	struct step *step = &steps[rule - monitor.image->files];
	const struct image_file *parent = rule_parent(rule);
	bool hidden = parent && steps[rule->parent].hidden;
	bool covered = hidden || (parent && steps[rule->parent].owners_hidden);
	AUTO(close) int fd = -1;
	int err;

	*step = (struct step){ .tree = -1, .hidden = hidden && rule->access == FILE_DENY };
	if (!may_need_mount(rule, covered))
		return 0;
	fd = open_rule(rule, hidden);
	step->hidden |= hidden && fd < 0;
	err = check_narrowing(rule, fd);
	if (err || fd < 0)
		return err;
	if (is_public_only(rule)) {
		step->tree = hide_owners(fd);
		step->owners_hidden = step->tree >= 0;
		return 0;
	}
	if (rule->access != FILE_DENY)
		return plan_grant(rule, fd, covered, step);
	if (hidden)
		return 0;
	step->hides = step->hidden = true;
	return hide_aliases(path, fd);
}

/*
 * A mount moves with a directory above it, and the next run would then protect whatever took its
 * name. The kernel refuses to rename a directory that is a mount point anywhere in the namespace.
 * These mounts end up below the writable one, where they do not split it in two.
 */
static int pin_ancestors(const struct image_file *rule)
{
	const struct image_file *top = rule_parent(rule);
	char path[PATH_MAX];
	int err = 0;

	if (top->access != FILE_WRITE || (top->flags & FILE_PRIVATE))
		return 0;
	while (rule_parent(top) && rule_parent(top)->access == FILE_WRITE &&
	       !(rule_parent(top)->flags & FILE_PRIVATE))
		top = rule_parent(top);
	snprintf(path, sizeof(path), "%s", policy_text(rule->path));
	for (char *slash; !err && (slash = strrchr(path, '/')) &&
			  (size_t)(slash - path) > strlen(policy_text(top->path));) {
		AUTO(close) int fd = -1;
		AUTO(close) int tree = -1;

		*slash = '\0';
		fd = hide_open(path);
		tree = fd < 0 ? fd : tree_clone(fd, 0);
		err = tree_attach(tree, fd);
	}
	return err ? monitor_fail(err, "cannot hold %s in place: %m", path) : 0;
}

/* An empty directory, but for the ways to what is granted below it. */
static int hide_rule(const struct image_file *rule, const struct step *steps)
{
	const char *path = policy_text(rule->path);
	AUTO(close) int fd = hide_open(path);
	const struct image_file *end = monitor.image->files + monitor.image->file_count;
	AUTO(close) int cover = fd < 0 ? fd : hide_cover(fd);
	int err = MIN(cover, 0);

	for (const struct image_file *below = rule + 1; !err && below < end; below++) {
		const char *below_path = policy_text(below->path);
		int tree = steps[below - monitor.image->files].tree;

		if (!path_within(below_path, path))
			break;
		if (tree >= 0)
			err = hide_add_way(cover, below_path + strlen(path),
					   file_type(tree) == S_IFDIR);
	}
	return err ?: hide_attach(cover, fd);
}

static int apply_step(const struct image_file *rule, struct step *steps)
{
	struct step *step = &steps[rule - monitor.image->files];
	AUTO(close) int tree = MOVE_FD(step->tree);
	AUTO(close) int target = -1;
	int err = 0;

	if (step->hides) {
		err = hide_rule(rule, steps);
	} else if (tree >= 0) {
		target = hide_open(policy_text(rule->path));
		err = tree_attach(tree, target);
	}
	return err ? monitor_fail(err, "cannot mount %s: %m", policy_text(rule->path)) : 0;
}

static int apply_rules(struct step *steps)
{
	AUTO(close) int root = path_open(AT_FDCWD, "/");
	int err = 0;

	FILE_RULES_FOREACH(rule) {
		err = err ?: plan_step(rule, steps);
	}
	FILE_RULES_FOREACH(rule) {
		const struct step *step = &steps[rule - monitor.image->files];

		if (!err && narrows(rule) && (step->hides || step->tree >= 0))
			err = pin_ancestors(rule);
	}
	if (!err && (err = tree_restrict(root, READ_ONLY)))
		return monitor_fail(err, "cannot make the file system read-only: %m");
	FILE_RULES_FOREACH(rule) {
		err = err ?: apply_step(rule, steps);
	}
	return err;
}

/* Owners are hidden on one mount only, and not on those below it. */
static int keep_public(const char *top, bool owners_hidden, const struct mount_table *mounts)
{
	int err = 0;

	if (!owners_hidden)
		return hide_private_files(top);
	for (size_t i = 0; !err && i < mounts->count; i++) {
		const char *point = mounts->entries[i].point;

		if (path_within(point, top) && !streq(point, top))
			err = hide_private_files(point);
	}
	return err;
}

int seal_view(struct mount_table *mounts)
{
	AUTO(free) struct step *steps = calloc(monitor.image->file_count + 1, sizeof(*steps));
	int err = steps ? apply_rules(steps) : monitor_fail(ENOMEM, "%m");

	if (!err && (err = mount_table_read(monitor.host_proc, mounts)))
		return monitor_fail(err, "cannot read the mount table: %m");
	FILE_RULES_FOREACH(rule) {
		if (!err && is_public_only(rule))
			err = keep_public(policy_text(rule->path),
					  steps[rule - monitor.image->files].owners_hidden, mounts);
	}
	return err ?: hide_kernel_interfaces(mounts);
}
