// SPDX-License-Identifier: Apache-2.0
/* What `attach` is aimed at: who may take it, and how it is held still and let go. */
#include "controller/attach_private.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "loader/kernel.h"

#include <utlist.h>

#define FDINFO_SIZE_MAX 4096
#define CONTROL_SIZE_MAX 32
/* Each round stops the processes that were forked during the one before. */
#define CAPTURE_ROUNDS_MAX 100

/* The caller sends a pidfd, since its PID namespace need not be the controller's. */
static int parse_pid(struct request *request, pid_t *ret_pid)
{
	int pidfd = message_fd(&request->message, json_object_get(request->message.body, "pid"));
	char path[sizeof("/proc/self/fdinfo/-2147483647")];
	AUTO(free) char *text = NULL;
	const char *line = NULL;
	long pid;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", pidfd);
	if (file_read(AT_FDCWD, path, FDINFO_SIZE_MAX, &text, NULL) == 0)
		line = strstr(text, "\nPid:");
	pid = line ? strtol(line + strlen("\nPid:"), NULL, 10) : 0;
	if (pid <= 0)
		return request_fail(request, ESRCH, "that process has ended");
	*ret_pid = (pid_t)pid;
	return 0;
}

/* Takes a path on the mount, or one as /proc/PID/cgroup and systemd give it. */
static int parse_cgroup(struct request *request, const char *given, char ret_path[PATH_MAX])
{
	const char *top = cgroup_mount();
	AUTO(free) char *joined = NULL;
	uint64_t id;
	int err;

	if (asprintf(&joined, "%s/%s", path_within(given, top) ? "" : top, given) < 0) {
		joined = NULL;
		return request_fail(request, ENOMEM, "%m");
	}
	account_enter(&request->caller.peer);
	err = realpath(joined, ret_path) ? cgroup_id(ret_path, &id) : -errno;
	account_leave();
	if (err || !path_within(ret_path, top))
		return request_fail(request, ENOENT, "%s is no cgroup below %s", given, top);
	return 0;
}

int attach_parse_target(struct request *request, pid_t *ret_pid, char ret_cgroup[PATH_MAX])
{
	const char *cgroup = json_get_string(request->message.body, "cgroup");

	if (!cgroup == !json_object_get(request->message.body, "pid"))
		return request_reject(request, "give either --cgroup or --pid");
	*ret_pid = 0;
	return cgroup ? parse_cgroup(request, cgroup, ret_cgroup) : parse_pid(request, ret_pid);
}

static bool has_ended(int error)
{
	return error == -ENOENT || error == -ESRCH;
}

/* The kernel's own rule for who may look into a process; it excludes set-user-ID programs. */
static bool caller_owns_process(const struct caller *caller, pid_t pid)
{
	AUTO(close) int proc_fd = process_open(pid);
	struct stat status;
	bool visible;
	char unused;

	if (proc_fd < 0 || fstat(proc_fd, &status) < 0)
		return has_ended(proc_fd);
	account_enter(&caller->peer);
	visible = readlinkat(proc_fd, "exe", &unused, sizeof(unused)) >= 0 || errno == ENOENT;
	account_leave();
	return visible && status.st_uid == caller->peer.uid;
}

static const char *why_protected(const struct request *request, pid_t pid)
{
	if (pid == 1)
		return "pid 1";
	if (pid == getpid())
		return "the osbpf controller";
	return pid == request->caller.pid ? "this command; run it from outside" : NULL;
}

static int check_processes(const struct attachment *attachment, const struct process_list *list)
{
	struct request *request = attachment->request;

	PROCESS_FOREACH(list, process)
	{
		const char *reason = why_protected(request, process->pid);

		if (reason)
			return request_fail(request, EPERM, "the target holds %s", reason);
	}
	PROCESS_FOREACH(list, process)
	if (!caller_is_root(&request->caller) &&
	    !caller_owns_process(&request->caller, process->pid))
		return request_fail(request, EACCES,
				    "process %d is not yours; only root may attach it",
				    process->pid);
	return 0;
}

static int refuse_overlap(struct request *request, const struct member *member)
{
	if (!caller_controls(&request->caller, member->sandbox->owner))
		return request_fail(request, EEXIST, "%s is in a sandbox already", member->path);
	return request_fail(request, EEXIST, "%s is in the sandbox '%s' already", member->path,
			    member->sandbox->name);
}

static const struct member *member_overlapping(const char *path)
{
	const struct member *member = member_containing(path);

	for (const struct sandbox *box = sandbox_first(); box && !member; box = sandbox_next(box))
		DL_FOREACH(box->members, member)
			if (path_within(member->path, path) &&
			    member_containing(member->path) == member)
				break;
	return member;
}

static bool control_reads(const char *cgroup, const char *name, const char *expected)
{
	AUTO(close) int fd = open(cgroup, O_PATH | O_DIRECTORY | O_CLOEXEC);
	AUTO(free) char *text = NULL;

	return file_read(fd, name, CONTROL_SIZE_MAX, &text, NULL) == 0 && streq(text, expected);
}

static int check_cgroup(const struct attachment *attachment)
{
	struct request *request = attachment->request;
	const struct member *member;
	struct stat status;

	if (streq(attachment->cgroup, cgroup_mount()))
		return request_fail(request, EPERM, "the root cgroup holds the whole system");
	/* It lists no process to check, and its threads share memory with others outside. */
	if (control_reads(attachment->cgroup, "cgroup.type", "threaded\n"))
		return request_fail(
			request, EINVAL,
			"%s holds threads, not whole processes; attach the cgroup above it",
			attachment->cgroup);
	if (!caller_is_root(&request->caller) &&
	    (stat(attachment->cgroup, &status) < 0 || status.st_uid != request->caller.peer.uid))
		return request_fail(
			request, EACCES,
			"%s is not delegated to you; only root may attach it, but --pid takes your own processes",
			attachment->cgroup);
	member = member_overlapping(attachment->cgroup);
	return member ? refuse_overlap(request, member) : 0;
}

static int listing_failure(struct request *request, int error)
{
	if (error == -EREMOTE)
		return request_fail(
			request, error,
			"the target holds processes that the controller's PID namespace does not");
	return request_fail(request, error, "cannot list the processes: %m");
}

int attach_check_target(struct attachment *attachment)
{
	struct process_list *list = &attachment->processes;
	int err = attachment->pid ? 0 : check_cgroup(attachment);

	if (err)
		return err;
	err = attachment->pid ? process_list_of_tree(list, attachment->pid)
			      : process_list_add_cgroup(list, attachment->cgroup, 0);
	if (err)
		return listing_failure(attachment->request, err);
	err = check_processes(attachment, list);
	if (err || !attachment->pid)
		return err;

	PROCESS_FOREACH(list, process)
	{
		char path[PATH_MAX];

		if (process_cgroup(process->pid, path) == 0 && member_containing(path))
			return refuse_overlap(attachment->request, member_containing(path));
	}
	return 0;
}

static int freeze(struct request *request, const char *path)
{
	int err = cgroup_freeze(path, true);

	return err ? request_fail(request, err, "cannot pause the processes in %s: %m", path) : 0;
}

static int hold_cgroup(const struct attachment *attachment, const char *path)
{
	struct request *request = attachment->request;
	AUTO(json_decref)
	json_t *details =
		json_pack("{sb sb sb sb sb sb}", DETAIL_PENDING, true, DETAIL_THAW,
			  !control_reads(path, "cgroup.freeze", "1\n"), "by_root",
			  caller_is_root(&request->caller), "audit", attachment->audit,
			  "network_only", attachment->network_only, "decrypt", attachment->decrypt);
	struct member *member;
	int err = details ? 0 : -ENOMEM;

	if (!err && attachment->pid)
		json_object_set_new(details, DETAIL_PID, json_integer(attachment->pid));
	err = err
		      ?: member_add(attachment->sandbox,
				    attachment->pid ? MEMBER_ATTACHED_PID : MEMBER_ATTACHED_CGROUP,
				    path, details, &member);
	return err ? request_fail(request, err, "cannot record %s: %m", path)
		   : freeze(request, path);
}

static int move_process(pid_t pid, const char *cgroup)
{
	AUTO(close) int fd = open(cgroup, O_PATH | O_DIRECTORY | O_CLOEXEC);
	char text[sizeof("2147483647")];
	int err;

	snprintf(text, sizeof(text), "%d", pid);
	err = fd < 0 ? -errno : file_write(fd, "cgroup.procs", text);
	return err == -ESRCH ? 0 : err;
}

static int move_to(pid_t pid, void *cgroup)
{
	return move_process(pid, cgroup);
}

/*
 * Moves a process into a frozen cgroup directly below its own, so that it stays under the limits
 * that it had. One that is there already, or has ended, is left alone.
 */
static int capture_process(const struct attachment *attachment, pid_t pid)
{
	struct request *request = attachment->request;
	char path[PATH_MAX + sizeof("/osbpf-pid-2147483647")];
	const struct member *member;
	int err = process_cgroup(pid, path);

	if (err)
		return has_ended(err) ? 0 : listing_failure(request, err);
	member = member_containing(path);
	if (member)
		return member_is_pending(member) ? 0 : refuse_overlap(request, member);

	sprintf(strchr(path, '\0'), "/osbpf-pid-%d", attachment->pid);
	member = member_containing(path);
	if (member && !member_is_pending(member))
		return refuse_overlap(request, member);
	if (!member) {
		if (mkdir(path, S_IRWXU | S_IRGRP | S_IXGRP | S_IROTH | S_IXOTH) < 0)
			return request_fail(request, errno, "cannot make %s: %m", path);
		err = hold_cgroup(attachment, path);
		if (err && !member_containing(path))
			rmdir(path);
		if (err)
			return err;
	}
	err = move_process(pid, path);
	return err ? request_fail(request, err, "cannot move process %d to %s: %m", pid, path) : 0;
}

/* Waits until the pending members are still, and lists what is in them. */
static int list_held(struct attachment *attachment)
{
	const struct member *member;

	process_list_clear(&attachment->processes);
	DL_FOREACH(attachment->sandbox->members, member) {
		int err;

		if (!member_is_pending(member))
			continue;
		err = freeze(attachment->request, member->path);
		if (err)
			return err;
		err = process_list_add_cgroup(&attachment->processes, member->path,
					      member->cgroup_id);
		if (err)
			return listing_failure(attachment->request, err);
	}
	return 0;
}

/* Progress is counted in the cgroups, since a zombie can be found but never moved. */
static int capture_round(struct attachment *attachment, bool *ret_grew)
{
	AUTO(process_list_clear) struct process_list tree = { 0 };
	struct process_list *held = &attachment->processes;
	int err = process_list_of_tree(&tree, attachment->pid);
	size_t before = held->count;

	if (err)
		return listing_failure(attachment->request, err);
	err = check_processes(attachment, &tree);
	PROCESS_FOREACH(&tree, process)
	if (!err && !process_list_find(held, process->pid))
		err = capture_process(attachment, process->pid);
	if (err)
		return err;
	err = list_held(attachment);
	*ret_grew = held->count != before;
	return err;
}

static int capture_tree(struct attachment *attachment)
{
	bool grew = true;

	for (int round = 0; round < CAPTURE_ROUNDS_MAX; round++) {
		int err = capture_round(attachment, &grew);

		if (err || !grew)
			return err;
	}
	return request_fail(attachment->request, EAGAIN,
			    "the processes fork faster than they can be stopped; use --cgroup");
}

int attach_capture_target(struct attachment *attachment)
{
	int err;

	process_list_clear(&attachment->processes);
	if (attachment->pid)
		err = capture_tree(attachment);
	else
		err = hold_cgroup(attachment, attachment->cgroup) ?: list_held(attachment);
	return err ?: check_processes(attachment, &attachment->processes);
}

int attach_release_target(const struct member *member)
{
	char parent[PATH_MAX];
	int err = 0;

	/* Its sockets stay with the cgroup even once that is removed, so the programs must go. */
	kernel_unbind(controller.kernel, member->cgroup_id, member->path);
	if (member->kind == MEMBER_ATTACHED_PID) {
		snprintf(parent, sizeof(parent), "%.*s",
			 (int)(strrchr(member->path, '/') - member->path), member->path);
		err = cgroup_freeze(member->path, true);
		err = err ?: cgroup_for_each_process(member->path, move_to, parent);
	}
	if (member->kind == MEMBER_ATTACHED_PID || json_get_flag(member->details, DETAIL_THAW))
		cgroup_freeze(member->path, false);
	return err;
}

bool attach_undo_if_unfinished(const struct member *member)
{
	if (member->kind == MEMBER_RUN ||
	    (!member_is_pending(member) && kernel_is_bound(controller.kernel, member->cgroup_id)))
		return false;
	attach_release_target(member);
	return true;
}
