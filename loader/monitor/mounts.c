// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/mounts.h"

#include <linux/openat2.h>
#include <sys/syscall.h>

#define MOUNT_TABLE_SIZE_MAX (64U << 20)
#define OCTAL_ESCAPE_SIZE 4

int path_open(int dir_fd, const char *path)
{
	const struct open_how how = { .flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_NO_SYMLINKS };
	long fd = syscall(SYS_openat2, dir_fd, path, &how, sizeof(how));

	return fd < 0 ? -errno : (int)fd;
}

static int change_tree(int fd, struct mount_attr change)
{
	return mount_setattr(fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof(change)) ? -errno
											    : 0;
}

int tree_restrict(int fd, uint64_t attributes)
{
	return change_tree(fd, (struct mount_attr){ .attr_set = attributes });
}

int tree_set_propagation(int fd, uint64_t propagation)
{
	return change_tree(fd, (struct mount_attr){ .propagation = propagation });
}

int tree_clone(int fd, uint64_t attributes)
{
	AUTO(close)
	int tree = open_tree(fd, "",
			     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);

	if (tree < 0)
		return -errno;
	return (attributes ? tree_restrict(tree, attributes) : 0) ?: MOVE_FD(tree);
}

int tree_new(const char *type, const char *const *options, unsigned int attributes)
{
	AUTO(close) int context = fsopen(type, FSOPEN_CLOEXEC);
	int tree;

	if (context < 0)
		return -errno;
	for (; *options; options += 2)
		if (fsconfig(context, FSCONFIG_SET_STRING, options[0], options[1], 0))
			return -errno;
	if (fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return -errno;
	tree = fsmount(context, FSMOUNT_CLOEXEC, attributes);
	return tree < 0 ? -errno : tree;
}

int tree_attach(int tree, int target_fd)
{
	if (tree < 0 || target_fd < 0)
		return tree < 0 ? tree : target_fd;
	return move_mount(tree, "", target_fd, "",
			  MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH)
		       ? -errno
		       : 0;
}

int mount_point_make(int dir_fd, const char *name, bool is_directory, mode_t mode)
{
	int result = is_directory ? mkdirat(dir_fd, name, mode)
				  : mknodat(dir_fd, name, S_IFREG | (mode & DEFFILEMODE), 0);

	return result && errno != EEXIST ? -errno : 0;
}

mode_t file_type(int fd)
{
	struct stat status;

	return fstat(fd, &status) ? 0 : status.st_mode & S_IFMT;
}

/* The kernel writes a space, tab, newline or backslash in a path as \ooo. */
static const char *unescape(char *field)
{
	char *out = field;

	for (const char *in = field; *in; out++) {
		if (*in == '\\' && strnlen(in, OCTAL_ESCAPE_SIZE) == OCTAL_ESCAPE_SIZE) {
			*out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
			in += OCTAL_ESCAPE_SIZE;
		} else {
			*out = *in++;
		}
	}
	*out = '\0';
	return field;
}

static int parse_entry(char *line, struct mount_entry *entry)
{
	enum {
		ID,
		PARENT,
		DEVICE,
		ROOT,
		POINT,
		FIELD_COUNT
	};
	char *fields[FIELD_COUNT];
	char *type;

	for (size_t i = 0; i < FIELD_COUNT; i++)
		fields[i] = strsep(&line, " ");
	type = line ? strstr(line, " - ") : NULL;
	if (!type)
		return -EBADMSG;
	type += strlen(" - ");
	*entry = (struct mount_entry){ strtoull(fields[ID], NULL, 10), fields[DEVICE],
				       unescape(fields[ROOT]), unescape(fields[POINT]),
				       strsep(&type, " ") };
	return 0;
}

int mount_table_read(int proc_fd, struct mount_table *table)
{
	size_t lines = 1;
	int err = file_read(proc_fd, "self/mountinfo", MOUNT_TABLE_SIZE_MAX, &table->text, NULL);

	if (err)
		return err;
	for (const char *at = table->text; (at = strchr(at, '\n')); at++)
		lines++;
	table->entries = calloc(lines, sizeof(*table->entries));
	if (!table->entries)
		return -ENOMEM;
	for (char *rest = table->text, *line; !err && (line = strsep(&rest, "\n"));)
		if (*line)
			err = parse_entry(line, &table->entries[table->count++]);
	return err;
}

void mount_table_clear(struct mount_table *table)
{
	free(MOVE(table->entries));
	free(MOVE(table->text));
	table->count = 0;
}
