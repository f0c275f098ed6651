// SPDX-License-Identifier: Apache-2.0
/* Reads running processes, their family ties and their executables from /proc. */
#include "controller/attach_private.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "loader/chain.h"
#include "loader/kernel.h"

#include <ctype.h>

#define PROCESSES_AT_FIRST 64
#define STAT_SIZE_MAX 4096
/* Fields of /proc/PID/stat, counted from the state, which follows the name. */
#define STAT_PARENT 1
#define STAT_START_TICKS 19
#define DELETED_SUFFIX " (deleted)"

int process_open(pid_t pid)
{
	char path[sizeof("/proc/2147483647")];
	int fd;

	snprintf(path, sizeof(path), "/proc/%d", pid);
	fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

int process_cgroup(pid_t pid, char ret_path[PATH_MAX])
{
	AUTO(close) int proc_fd = process_open(pid);

	return proc_fd < 0 ? proc_fd : cgroup_of_process(proc_fd, ret_path);
}

static int read_stat(struct process *process)
{
	AUTO(close) int proc_fd = process_open(process->pid);
	AUTO(free) char *text = NULL;
	int err = proc_fd < 0 ? proc_fd : file_read(proc_fd, "stat", STAT_SIZE_MAX, &text, NULL);
	char *rest = err ? NULL : strrchr(text, ')');

	if (!rest)
		return err ?: -EBADMSG;
	rest += strlen(") ");
	for (int index = 0; rest; index++) {
		const char *field = strsep(&rest, " ");

		if (index == STAT_PARENT)
			process->parent = (pid_t)strtol(field, NULL, 10);
		else if (index == STAT_START_TICKS)
			process->start_ticks = strtoull(field, NULL, 10);
	}
	return 0;
}

/* One that has ended meanwhile is left out. */
static int list_add(struct process_list *list, pid_t pid, uint64_t cgroup_id)
{
	struct process process = { .pid = pid, .cgroup_id = cgroup_id };
	int err = read_stat(&process);

	if (err)
		return err == -ENOENT || err == -ESRCH ? 0 : err;
	if (list->count == list->capacity) {
		size_t capacity = MAX(2 * list->capacity, PROCESSES_AT_FIRST);
		struct process *grown = reallocarray(list->processes, capacity, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		list->processes = grown;
		list->capacity = capacity;
	}
	list->processes[list->count++] = process;
	return 0;
}

static int compare_pids(const void *left, const void *right)
{
	return ((const struct process *)left)->pid - ((const struct process *)right)->pid;
}

static void list_sort(struct process_list *list)
{
	if (list->count)
		qsort(list->processes, list->count, sizeof(*list->processes), compare_pids);
}

struct process *process_list_find(const struct process_list *list, pid_t pid)
{
	const struct process key = { .pid = pid };

	return list->count ? bsearch(&key, list->processes, list->count, sizeof(key), compare_pids)
			   : NULL;
}

struct cgroup_listing {
	struct process_list *list;
	uint64_t cgroup_id;
};

static int add_listed(pid_t pid, void *context)
{
	const struct cgroup_listing *listing = context;

	/* That is how a process outside the controller's PID namespace is listed. */
	return pid == 0 ? -EREMOTE : list_add(listing->list, pid, listing->cgroup_id);
}

int process_list_add_cgroup(struct process_list *list, const char *path, uint64_t cgroup_id)
{
	struct cgroup_listing listing = { list, cgroup_id };
	int err = cgroup_for_each_process(path, add_listed, &listing);

	list_sort(list);
	return err;
}

/* Pids are reused while /proc is read, so the ties may form a loop. */
static bool descends_from(const struct process_list *all, const struct process *process, pid_t root)
{
	for (size_t steps = 0; process && steps < all->count; steps++) {
		if (process->pid == root)
			return true;
		process = process_list_find(all, process->parent);
	}
	return false;
}

int process_list_of_tree(struct process_list *list, pid_t root)
{
	AUTO(closedir) DIR *proc = directory_open(AT_FDCWD, "/proc");
	AUTO(process_list_clear) struct process_list all = { 0 };
	const struct dirent *entry;
	int err = proc ? 0 : -errno;

	while (!err && (entry = directory_next(proc)))
		if (isdigit((unsigned char)entry->d_name[0]))
			err = list_add(&all, (pid_t)strtol(entry->d_name, NULL, 10), 0);
	list_sort(&all);
	PROCESS_FOREACH(&all, process)
	if (!err && descends_from(&all, process, root))
		err = list_add(list, process->pid, 0);
	return err ?: list->count ? 0 : -ESRCH;
}

static int read_link(int dir_fd, const char *link, char path[PATH_MAX])
{
	ssize_t length = readlinkat(dir_fd, link, path, PATH_MAX);

	if (length < 0)
		return -errno;
	if (length == PATH_MAX)
		return -ENAMETOOLONG;
	path[length] = '\0';
	return 0;
}

int process_link_path(int proc_fd, const char *link, char ret_path[PATH_MAX])
{
	char root[PATH_MAX], path[PATH_MAX];
	int err = read_link(proc_fd, link, path) ?: read_link(proc_fd, "root", root);
	const char *inside = path;

	if (err)
		return err;
	if (path[0] == '/' && !streq(root, "/")) {
		if (!path_within(path, root))
			return -EXDEV;
		inside = path[strlen(root)] ? path + strlen(root) : "/";
	}
	memcpy(ret_path, inside, strlen(inside) + 1);
	return 0;
}

/* A program that an upgrade has replaced keeps its name. */
static void strip_deleted(int proc_fd, char *path)
{
	size_t length = strlen(path), suffix = strlen(DELETED_SUFFIX);
	struct stat status;

	if (length > suffix && streq(path + length - suffix, DELETED_SUFFIX) &&
	    fstatat(proc_fd, "exe", &status, 0) == 0 && status.st_nlink == 0)
		path[length - suffix] = '\0';
}

static void chain_add_executable(struct osbpf_chain *chain, pid_t pid)
{
	AUTO(close) int proc_fd = process_open(pid);
	char path[PATH_MAX];
	int err = proc_fd < 0 ? proc_fd : process_link_path(proc_fd, "exe", path);

	if (!err) {
		strip_deleted(proc_fd, path);
		chain_add(chain, OSBPF_CHAIN_REAL, path);
	} else if (err == -EXDEV) {
		chain_add(chain, OSBPF_CHAIN_REAL, "?");
	} else if (err != -ENOENT) {
		chain->incomplete = true;
	}
}

int processes_seed(const struct process_list *list)
{
	AUTO(free) pid_t *line = calloc(list->count + 1, sizeof(*line));
	int err = line ? 0 : -ENOMEM;

	for (size_t i = 0; i < list->count && !err; i++) {
		const struct process *process = &list->processes[i];
		struct osbpf_process entry = { .start_ticks = process->start_ticks };
		size_t depth = 0;

		for (const struct process *up = process; up && depth < list->count;
		     up = process_list_find(list, up->parent))
			line[depth++] = up->pid;
		while (depth > 0)
			chain_add_executable(&entry.chain, line[--depth]);
		err = kernel_seed_process(controller.kernel, process->pid, &entry);
	}
	return err;
}
