// SPDX-License-Identifier: Apache-2.0
/* Goes through what processes opened before they were attached. */
#include "controller/attach_private.h"

#include "common/file.h"
#include "common/text.h"
#include "controller/marks.h"
#include "loader/kernel.h"
#include "loader/lsm.h"
#include "loader/sockets.h"
#include "policy-compiler/evaluate.h"
#include "policy-compiler/net_tables.h"

#include <sys/un.h>

/* The reply lists this many of the things that are cut, and counts them all. */
#define CUTS_LISTED_MAX 200
#define LINK_NAME_SIZE sizeof("map_files/ffffffffffffffff-ffffffffffffffff")

static void report_cut(const struct attachment *attachment, pid_t pid, const char *kind,
		       const char *target)
{
	json_t *reply = attachment->request->reply.body;
	json_int_t count = json_get_integer(reply, "cut_count");

	json_object_set_new(reply, "cut_count", json_integer(count + 1));
	if (count < CUTS_LISTED_MAX)
		json_append(reply, "cut",
			    json_pack("{si ss so}", "pid", pid, "kind", kind, "target",
				      text_to_json(target)));
}

static enum file_access access_when_attached(const struct image *image, const char *path,
					     mode_t mode)
{
	const struct image_file *rule = evaluate_file_rule(image, path);

	while (rule && (rule->flags & FILE_RUN_ONLY))
		rule = rule->parent == IMAGE_NONE ? NULL : &image->files[rule->parent];
	if (!rule || ((rule->flags & FILE_WORLD_READABLE) && !(mode & S_IROTH)))
		return FILE_DENY;
	return rule->access;
}

/* A file that a process holds, through a link in /proc whose mode says how it was opened. */
struct held_file {
	char path[PATH_MAX];
	enum file_access opened, granted;
	bool readable, unlinked;
};

/* Returns false for what is not in a file system, such as a pipe or a memfd. */
static bool held_file_read(const struct image *image, int proc_fd, const char *link,
			   struct held_file *file)
{
	int err = process_link_path(proc_fd, link, file->path);
	struct statx target = { 0 };
	struct stat status;

	if (fstatat(proc_fd, link, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
	    (!err && (file->path[0] != '/' || after_prefix(file->path, "/memfd:"))))
		return false;
	statx(proc_fd, link, AT_STATX_DONT_SYNC, STATX_MODE | STATX_NLINK, &target);
	file->unlinked = (target.stx_mask & STATX_NLINK) && target.stx_nlink == 0;
	file->readable = status.st_mode & S_IRUSR;
	file->opened = status.st_mode & S_IWUSR	  ? FILE_WRITE
		       : status.st_mode & S_IRUSR ? FILE_READ
						  : FILE_DENY;
	file->granted = err ? FILE_DENY : access_when_attached(image, file->path, target.stx_mode);
	if (err)
		strcpy(file->path, "a file outside its root");
	return true;
}

/* Whatever a process holds, it may have read. */
static void count_as_read(const struct attachment *attachment, pid_t pid,
			  const struct held_file *file)
{
	const struct image_file *rule = evaluate_file_rule(attachment->sandbox->image, file->path);

	if (rule && file->readable && !attachment->dry_run)
		marks_set(attachment->sandbox, rule->marks, pid, file->path);
}

static int survey_descriptors(const struct attachment *attachment, pid_t pid, int proc_fd)
{
	AUTO(closedir) DIR *directory = directory_open(proc_fd, "fd");
	const struct dirent *entry;

	if (!directory)
		return -errno;
	while ((entry = directory_next(directory))) {
		int number = (int)strtol(entry->d_name, NULL, 10);
		char link[LINK_NAME_SIZE];
		struct held_file file;

		snprintf(link, sizeof(link), "fd/%d", number);
		if (!held_file_read(attachment->sandbox->image, proc_fd, link, &file))
			continue;
		count_as_read(attachment, pid, &file);
		if (number > STDERR_FILENO && file.opened > file.granted)
			report_cut(attachment, pid, file.granted == FILE_READ ? "writing" : "file",
				   file.path);
	}
	return 0;
}

/* No hook sees a store to memory, so a mapping that can change an ungranted file cannot be cut. */
static int survey_mappings(const struct attachment *attachment, pid_t pid, int proc_fd)
{
	AUTO(free) char *maps = NULL;
	int err = file_read(proc_fd, "maps", SIZE_MAX, &maps, NULL);

	for (char *rest = maps, *line; !err && (line = strsep(&rest, "\n"));) {
		unsigned long start = strtoul(line, &line, 16);
		unsigned long end = *line == '-' ? strtoul(line + 1, &line, 16) : 0;
		char link[LINK_NAME_SIZE];
		bool shared = strnlen(line, strlen(" rwxs")) == strlen(" rwxs") &&
			      line[strlen(" rwx")] == 's';
		struct held_file file;

		if (!end || (!shared && attachment->sandbox->image->flow_count == 0))
			continue;
		snprintf(link, sizeof(link), "map_files/%lx-%lx", start, end);
		if (!held_file_read(attachment->sandbox->image, proc_fd, link, &file))
			continue;
		count_as_read(attachment, pid, &file);
		if (!shared || file.unlinked || file.opened != FILE_WRITE ||
		    file.granted == FILE_WRITE)
			continue;
		if (!attachment->audit)
			return request_fail(
				attachment->request, EBUSY,
				"process %d has a shared writable mapping of %s, which cannot be cut; add it to read_write, or restart the process inside the sandbox",
				pid, file.path);
		report_cut(attachment, pid, "mapping", file.path);
	}
	return err;
}

int survey_files(const struct attachment *attachment)
{
	PROCESS_FOREACH(&attachment->processes, process)
	{
		AUTO(close) int proc_fd = process_open(process->pid);
		int err = MIN(proc_fd, 0);

		err = err ?: survey_descriptors(attachment, process->pid, proc_fd);
		err = err ?: survey_mappings(attachment, process->pid, proc_fd);
		if (err == -EBUSY)
			return err;
		if (err && err != -ENOENT && err != -ESRCH)
			return request_fail(attachment->request, err,
					    "cannot inspect process %d: %m", process->pid);
	}
	return 0;
}

static int spare_descriptor(const struct process *process, int number)
{
	char link[sizeof("/proc/2147483647/fd/0")];
	AUTO(close) int fd = -1;
	struct stat status;
	int flags;

	snprintf(link, sizeof(link), "/proc/%d/fd/%c", process->pid, '0' + number);
	fd = open(link, O_PATH | O_CLOEXEC);
	if (fd < 0 || lstat(link, &status) < 0)
		return errno == ENOENT || errno == ESRCH ? 0 : -errno;
	if (!(status.st_mode & S_IWUSR))
		flags = O_RDONLY;
	else
		flags = status.st_mode & S_IRUSR ? O_RDWR : O_WRONLY;
	return lsm_spare_descriptor(kernel_lsm(controller.kernel), process->cgroup_id, fd, flags);
}

int survey_spare_stdio(const struct attachment *attachment)
{
	PROCESS_FOREACH(&attachment->processes, process)
	{
		for (int number = STDIN_FILENO; number <= STDERR_FILENO; number++) {
			int err = spare_descriptor(process, number);

			if (err)
				return request_fail(attachment->request, err,
						    "cannot keep the stdio of process %d open: %m",
						    process->pid);
		}
	}
	return 0;
}

/* Sockets stay in the cgroup that they were made in, so those of a moved tree cannot be judged. */
static bool socket_survives(const struct attachment *attachment, const struct held_socket *socket)
{
	if (socket->stdio)
		return true;
	if (attachment->pid || !socket->protocol)
		return false;
	if (!socket->connected || socket->paired)
		return true;
	return socket->protocol == IPPROTO_TCP && held_socket_is_local(socket) &&
	       evaluate_listen(attachment->sandbox->image, socket->local.port).verdict ==
		       POLICY_ALLOW;
}

static void report_socket(const struct attachment *attachment, const struct held_socket *socket)
{
	const struct osbpf_endpoint *end = socket->connected ? &socket->peer : &socket->local;
	struct address_range range = { net_address(&end->address), ADDRESS_BITS };
	char address[ADDRESS_TEXT_MAX], target[sizeof(address) + sizeof("[]:4294967295")];
	const char *kind = socket->listening ? "listener" : "socket";

	snprintf(target, sizeof(target), IN6_IS_ADDR_V4MAPPED(&range.first) ? "%s:%u" : "[%s]:%u",
		 address_range_format(&range, address), end->port);
	report_cut(attachment, socket->pid, socket->connected ? "connection" : kind, target);
}

/* BPF-LSM stops a connection to an outsider's socket that no rule lists, or that has no name. */
static void survey_unix_socket(const struct attachment *attachment,
			       const struct held_socket *socket)
{
	struct {
		struct sockaddr_un address;
		char end;
	} peer = { 0 };
	socklen_t size = sizeof(peer.address), own_size = size, creator_size = sizeof(struct ucred);
	AUTO(close) int fd = held_socket_open(socket);
	char *name = peer.address.sun_path;
	struct sockaddr_un own;
	struct ucred creator;

	if (getpeername(fd, (struct sockaddr *)&peer.address, &size) < 0 ||
	    getsockname(fd, (struct sockaddr *)&own, &own_size) < 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &creator, &creator_size) < 0 ||
	    process_list_find(&attachment->processes, creator.pid))
		return;
	if (size <= sizeof(sa_family_t)) {
		if (own_size <= sizeof(sa_family_t) && creator.pid)
			report_cut(attachment, socket->pid, "connection", "(unix socket pair)");
		return;
	}
	if (!name[0])
		name[0] = '@';
	if (evaluate_unix_socket(attachment->sandbox->image, name).verdict != POLICY_ALLOW)
		report_cut(attachment, socket->pid, "connection", name);
}

static int keep_socket(const struct attachment *attachment, const struct held_socket *socket)
{
	const struct process *holder = process_list_find(&attachment->processes, socket->pid);
	AUTO(close) int fd = held_socket_open(socket);

	return fd < 0 ? fd
		      : kernel_keep_socket(controller.kernel, holder->cgroup_id, fd, holder->pid,
					   holder->start_ticks, socket->stdio);
}

/* The kernel passes nothing for a socket that is not kept; the reset is so that its user hears. */
static int settle_socket(const struct attachment *attachment, const struct held_socket *socket)
{
	bool survives = socket_survives(attachment, socket);

	if (socket->is_unix) {
		if (!socket->stdio && !attachment->network_only)
			survey_unix_socket(attachment, socket);
		return 0;
	}
	if (!survives)
		report_socket(attachment, socket);
	if (attachment->dry_run)
		return 0;
	if (survives || attachment->audit)
		return keep_socket(attachment, socket);
	if (socket->protocol == IPPROTO_TCP && (socket->connected || socket->listening))
		return held_socket_reset(socket);
	return 0;
}

int survey_sockets(const struct attachment *attachment)
{
	AUTO(socket_list_clear) struct socket_list list = { 0 };
	int err = 0;

	PROCESS_FOREACH(&attachment->processes, process)
	err = err ?: socket_list_add_process(process->pid, &list);
	socket_list_finish(&list);
	for (size_t i = 0; i < list.count && (!err || err == -ESTALE); i++)
		err = settle_socket(attachment, &list.sockets[i]);
	if (err && err != -ESTALE)
		return request_fail(attachment->request, err,
				    "cannot deal with the processes' sockets: %m");
	return 0;
}
