// SPDX-License-Identifier: Apache-2.0
#include "controller/run_plan.h"

#include "common/file.h"
#include "common/instance.h"
#include "common/slurm.h"
#include "controller/events.h"
#include "controller/provider.h"
#include "controller/run_identity.h"
#include "loader/kernel.h"
#include "loader/spawn_syscalls.h"
#include "policy-compiler/image.h"

#include <linux/nsfs.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#define CPUS_MAX 8192
#define PROC_NAME_SIZE 48
#define OOM_SCORE_SIZE_MAX 16
#define STEM_LENGTH_MAX 40

json_t *run_plan_add_fd(struct message *plan, int fd)
{
	if (fd < 0 || plan->fd_count == MESSAGE_FDS_MAX) {
		close_at_scope_end(&fd);
		return NULL;
	}
	plan->fds[plan->fd_count] = fd;
	return json_integer((json_int_t)plan->fd_count++);
}

/* Takes `fd`; -1 stands for errno. */
static int put(struct message *plan, size_t which, int fd)
{
	if (fd < 0)
		return fd == -1 ? -errno : fd;
	while (plan->fd_count <= which)
		plan->fds[plan->fd_count++] = -1;
	plan->fds[which] = fd;
	return 0;
}

static int put_copy(struct message *plan, size_t which, int fd)
{
	return put(plan, which, fd < 0 ? fd : fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

/* In a namespace that a user made, the user decides what root would find at any path or address. */
static bool is_owned_by_host(int namespace_fd)
{
	AUTO(close) int owner = ioctl(namespace_fd, NS_GET_USERNS);
	struct stat theirs, ours;

	return owner >= 0 && fstat(owner, &theirs) == 0 && stat("/proc/self/ns/user", &ours) == 0 &&
	       theirs.st_ino == ours.st_ino;
}

static int add_namespaces(struct request *request, struct message *plan)
{
	int proc_fd = request->caller.proc_fd;
	int err = put(plan, SPAWN_FD_ROOT, openat(proc_fd, "root", O_PATH | O_CLOEXEC));

	err = err ?: put(plan, SPAWN_FD_MOUNT_NS, openat(proc_fd, "ns/mnt", O_CLOEXEC));
	err = err ?: put(plan, SPAWN_FD_NET_NS, openat(proc_fd, "ns/net", O_CLOEXEC));
	err = err ?: put(plan, SPAWN_FD_UTS_NS, openat(proc_fd, "ns/uts", O_CLOEXEC));
	if (err)
		return request_fail(request, err, "cannot open the caller's namespaces: %m");
	if (!is_owned_by_host(plan->fds[SPAWN_FD_MOUNT_NS]) ||
	    !is_owned_by_host(plan->fds[SPAWN_FD_NET_NS]))
		return request_fail(request, EPERM,
				    "`run` does not work from inside a user namespace, such as a "
				    "rootless container's; run it outside, or use `osbpf attach`");
	return 0;
}

/* Whether the caller's pid still means the caller, and so did while it was being used. */
static bool caller_is_alive(const struct caller *caller)
{
	return faccessat(caller->proc_fd, "stat", F_OK, 0) == 0;
}

/* From /proc, because prlimit() on another user's process needs CAP_SYS_RESOURCE. */
static int add_limits(struct request *request, struct message *clearance)
{
	enum {
		SIZE_MAX_OF_FILE = 8192,
		NAME_COLUMN_WIDTH = 26
	};
	AUTO(free) char *text = NULL;
	int err = file_read(request->caller.proc_fd, "limits", SIZE_MAX_OF_FILE, &text, NULL);
	char *rest = text;

	strsep(&rest, "\n");
	for (char *line;
	     !err && (line = strsep(&rest, "\n")) && strlen(line) > NAME_COLUMN_WIDTH;) {
		json_t *pair = json_array();

		line += NAME_COLUMN_WIDTH;
		for (int i = 0; i < 2; i++) {
			const char *word = strtok_r(i ? NULL : line, " ", &line) ?: "0";
			rlim_t value =
				streq(word, "unlimited") ? RLIM_INFINITY : strtoull(word, NULL, 10);

			json_array_append_new(pair, json_integer((json_int_t)value));
		}
		err = json_append(clearance->body, "limits", pair);
	}
	if (!err && !json_object_get(clearance->body, "limits"))
		err = -ESRCH;
	return err ? request_fail(request, err, "cannot read the caller's limits: %m") : 0;
}

/* With no name to go by, runs share lasting files only under one policy file in one directory. */
static void name_data(const struct request *request, const struct sandbox *sandbox,
		      char ret_name[SANDBOX_NAME_MAX + 1])
{
	const char *policy = json_get_string(request->message.body, "first_policy") ?: "";
	const char *workdir = json_get_string(sandbox->settings, "workdir") ?: "";
	const char *stem = basename(policy);
	size_t length = MIN(strspn(stem, SANDBOX_NAME_CHARACTERS), STEM_LENGTH_MAX);
	unsigned int policy_hash, workdir_hash;

	HASH_VALUE(policy, strlen(policy), policy_hash);
	HASH_VALUE(workdir, strlen(workdir), workdir_hash);
	snprintf(ret_name, SANDBOX_NAME_MAX + 1, "%.*s+%08x%08x", (int)length, stem, policy_hash,
		 workdir_hash);
}

static bool may_need_backing(const struct image *image)
{
	for (uint32_t i = 0; i < image->file_count; i++)
		if (image->files[i].flags & FILE_CREATE)
			return true;
	return false;
}

static bool is_slurm_task(const struct request *request)
{
	return json_object_get(json_object_get(request->message.body, "launch"), "job");
}

static int add_slurm(const struct request *request, const struct image *image, struct message *plan)
{
	char path[PATH_MAX];

	if (!image->settings->slurm.partitions.count && !is_slurm_task(request))
		return 0;
	return instance_program(SLURM_PROGRAM, path)
		       ?: json_object_set_new(plan->body, "slurm", json_string(path)) ? -EILSEQ
										      : 0;
}

static int add_data(struct request *request, const struct sandbox *sandbox,
		    const struct account *account, struct message *plan)
{
	/* A task's name never comes again. */
	bool named = json_get_string(request->message.body, "name") && !is_slurm_task(request);
	char name[SANDBOX_NAME_MAX + 1];
	char path[PATH_MAX];
	int fd;

	if (!named && !may_need_backing(sandbox->image))
		return 0;
	name_data(request, sandbox, name);
	fd = run_open_data(request, sandbox, named ? sandbox->name : name, account, path);
	if (fd < 0)
		return fd;
	return json_object_update_new(plan->body, json_pack("{s:o,s:s,s:b}", "data_fd",
							    run_plan_add_fd(plan, fd), "data", path,
							    "keeps_home", named))
		       ? request_fail(request, ENOMEM, "%m")
		       : 0;
}

/* The paths are the owner's choice, so root lends them none of its rights. */
static json_t *path_account(const struct request *request, const struct sandbox *sandbox)
{
	AUTO(account_clear) struct account owner = { sandbox->owner, ACCOUNT_NOBODY, NULL, 0 };

	if (!sandbox->owner || sandbox->owner == request->caller.user.uid)
		return run_account_to_json(&request->caller.peer, false);
	account_lookup(sandbox->owner, &owner);
	return run_account_to_json(&owner, false);
}

static int add_identity(struct request *request, const struct sandbox *sandbox,
			struct message *plan)
{
	AUTO(account_clear) struct account account = {};
	json_t *environment = NULL;
	int err = run_choose_account(request, sandbox, &account);

	err = err ?: add_data(request, sandbox, &account, plan);
	err = err
		      ?: provider_environment(sandbox->owner, sandbox->settings, &environment,
					      &request->failure);
	if (err)
		return err;
	return json_object_update_new(
		       plan->body,
		       json_pack("{s:o,s:b,s:o,s:o*}", "caller", path_account(request, sandbox),
				 "from_root", caller_is_root(&request->caller), "workload",
				 run_account_to_json(&account, true), "environment", environment))
		       ? request_fail(request, ENOMEM, "%m")
		       : 0;
}

/* Landlock knows no abstract names, and cannot except the controller's socket from a directory. */
static bool needs_socket_mediation(int abi, const struct image *image)
{
	for (uint32_t i = 0; i < image->socket_count; i++) {
		const char *path = image_text(image, image->sockets[i].path);

		if (*path == '@' || path_within(controller.state_dir, path) ||
		    path_within(path, controller.state_dir))
			return true;
	}
	return abi < LANDLOCK_ABI_UNIX_SOCKETS;
}

static int add_landlock(struct request *request, const struct image *image, struct message *plan)
{
	int abi = spawn_landlock_abi(&request->failure);
	unsigned int flags = 0;
	int err;

	if (abi < 0)
		return abi;
	if (needs_socket_mediation(abi, image))
		flags |= SPAWN_FILTER_UNIX_SOCKETS;
	if (image->exec_count || image->settings->exec_allowlist)
		flags |= SPAWN_FILTER_EXEC_RULES;
	events_watch_landlock();
	err = put_copy(plan, SPAWN_FD_FILTER, spawn_filter_fd(flags));
	err = err ?: put_copy(plan, SPAWN_FD_SCRIPTS, kernel_scripts_fd(controller.kernel));
	err = err ?: put_copy(plan, SPAWN_FD_INBOX, events_inbox_fd());
	if (!err)
		json_object_set_new(plan->body, "root_only",
				    run_plan_add_fd(plan, fcntl(spawn_root_only_namespace(),
								F_DUPFD_CLOEXEC, 0)));
	if (!err && json_object_update_new(plan->body, json_pack("{s:i,s:i}", "landlock", abi,
								 "filter", (int)flags)))
		err = -ENOMEM;
	return err ? request_fail(request, err, "cannot prepare the Landlock back end: %m") : 0;
}

static int add_launch(struct request *request, struct message *plan)
{
	json_t *launch = json_object_get(request->message.body, "launch");
	int err = request->message.fd_count < LAUNCH_FD_COUNT ? -EBADMSG : 0;

	for (size_t index = 0; !err && index < LAUNCH_FD_COUNT; index++)
		err = put_copy(plan, index, request->message.fds[index]);
	return err ?: json_object_set(plan->body, "launch", launch) ? -EBADMSG : 0;
}

int run_plan_fill(struct request *request, const struct sandbox *sandbox, struct message *plan)
{
	const json_t *given = json_object_get(request->message.body, "settings");
	int err;

	plan->body = json_pack(
		"{s:I,s:s,s:b,s:b}", "sandbox", (json_int_t)sandbox->id, "state",
		controller.state_dir, "follows_caller", !json_object_get(given, "workdir"),
		"holds_name", sandbox->transient && json_get_string(request->message.body, "name"));
	err = plan->body ? add_launch(request, plan) : -EILSEQ;
	err = err ?: add_slurm(request, sandbox->image, plan);
	err = err ?: put_copy(plan, SPAWN_FD_SESSION, request->socket);
	err = err ?: put_copy(plan, SPAWN_FD_IMAGE, sandbox->image->fd);
	err = err ?: put_copy(plan, SPAWN_FD_STATE, controller.state_fd);
	if (err)
		return request_fail(request, err, "cannot prepare the command: %m");
	err = add_namespaces(request, plan);
	if (!err && !sandbox->uses_lsm)
		err = add_landlock(request, sandbox->image, plan);
	return err ?: add_identity(request, sandbox, plan);
}

int run_clearance_fill(struct request *request, const struct member *member,
		       struct message *clearance)
{
	clearance->body = json_pack("{s:I,s:s}", "cgroup_id", (json_int_t)member->cgroup_id,
				    "cgroup", member->path);
	clearance->fds[clearance->fd_count++] = open(member->path, O_PATH | O_CLOEXEC);
	if (!clearance->body || clearance->fds[0] < 0)
		return request_fail(request, errno, "cannot open %s: %m", member->path);
	return add_limits(request, clearance);
}

static int copy_oom_score(const struct caller *caller, pid_t monitor)
{
	AUTO(free) char *score = NULL;
	AUTO(free) char *inherited = NULL;
	char path[PROC_NAME_SIZE];
	int err;

	snprintf(path, sizeof(path), "/proc/%d/oom_score_adj", monitor);
	err = file_read(caller->proc_fd, "oom_score_adj", OOM_SCORE_SIZE_MAX, &score, NULL)
		      ?: file_read(AT_FDCWD, "/proc/self/oom_score_adj", OOM_SCORE_SIZE_MAX,
				   &inherited, NULL);
	if (err || streq(score, inherited))
		return err;
	err = file_write(AT_FDCWD, path, score);
	/* A controller that may not lower it leaves the workload the less protected. */
	return err == -EACCES ? 0 : err;
}

int run_inherit_scheduling(struct request *request, pid_t monitor)
{
	const struct caller *caller = &request->caller;
	cpu_set_t cpus[CPUS_MAX / CPU_SETSIZE];
	int err, nice;

	errno = 0;
	nice = getpriority(PRIO_PROCESS, (id_t)caller->pid);
	if (errno || sched_getaffinity(caller->pid, sizeof(cpus), cpus) ||
	    !caller_is_alive(caller) ||
	    (setpriority(PRIO_PROCESS, (id_t)monitor, nice) && errno != EACCES) ||
	    (sched_setaffinity(monitor, sizeof(cpus), cpus) && errno != EINVAL))
		err = -errno;
	else
		err = copy_oom_score(caller, monitor);
	return err ? request_fail(request, err, "cannot pass on the caller's priorities: %m") : 0;
}
