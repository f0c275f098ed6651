// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/workload.h"

#include "common/file.h"
#include "common/program.h"
#include "loader/monitor/environment.h"
#include "loader/monitor/exec_failure.h"
#include "loader/monitor/landlock.h"
#include "loader/monitor/monitor.h"
#include "loader/monitor/slurm.h"
#include "loader/monitor/streams.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/keyctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* What is executed. */
static char program[PATH_MAX];

/*
 * The caller's shell would have run monitor.program. Its name may lie in a directory that a
 * private one hides, and a command that the caller lacks may exist in a --mount.
 */
static int choose_program(char *const *environment, const char *directory)
{
	int err = 0;

	account_enter(&monitor.workload);
	if (!*monitor.program) {
		err = program_find(monitor.arguments[0], environment_get(environment, "PATH"),
				   directory, program);
	} else {
		bool hidden = access(monitor.program, F_OK) && errno == ENOENT;

		snprintf(program, sizeof(program), "%s",
			 hidden ? monitor.real_program : monitor.program);
	}
	account_leave();
	return err;
}

static int join_limiting_cgroups(void)
{
	const json_t *cgroup;
	size_t i;
	int err = 0;

	json_array_foreach(clearance_get("limited"), i, cgroup)
		err = err
			      ?: fd_write_all(message_fd(&monitor.clearance,
							 json_object_get(cgroup, "tasks")),
					      "0", 1);
	return err;
}

static struct rlimit callers_limit(size_t resource)
{
	const json_t *pair = json_array_get(clearance_get("limits"), resource);

	return (struct rlimit){ (rlim_t)json_integer_value(json_array_get(pair, 0)),
				(rlim_t)json_integer_value(json_array_get(pair, 1)) };
}

/* The monitor's own limits, once raise_hard_limits() has run. */
static struct rlimit own_limits[RLIM_NLIMITS];

static size_t limit_count(void)
{
	return MIN(json_array_size(clearance_get("limits")), RLIM_NLIMITS);
}

/* Inside the cgroup, BPF-LSM refuses this. Where it fails, the workload gets the lower limit. */
static void raise_hard_limits(void)
{
	for (size_t resource = 0; resource < limit_count(); resource++) {
		struct rlimit *own = &own_limits[resource];
		rlim_t wanted = callers_limit(resource).rlim_max;

		if (getrlimit(resource, own) == 0 && wanted > own->rlim_max &&
		    setrlimit(resource, &(struct rlimit){ own->rlim_cur, wanted }) == 0)
			own->rlim_max = wanted;
	}
}

static int apply_limits(void)
{
	for (size_t resource = 0; resource < limit_count(); resource++) {
		const struct rlimit *own = &own_limits[resource];
		struct rlimit limit = callers_limit(resource);

		limit.rlim_max = MIN(limit.rlim_max, own->rlim_max);
		limit.rlim_cur = MIN(limit.rlim_cur, limit.rlim_max);
		if ((limit.rlim_cur != own->rlim_cur || limit.rlim_max != own->rlim_max) &&
		    setrlimit(resource, &limit))
			return -errno;
	}
	return 0;
}

/*
 * File systems look for keys in the session keyring, and the controller's may hold root's. Where
 * the call is absent or filtered, so are keyrings.
 */
static int leave_keyring(void)
{
	return syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS &&
			       errno != EPERM
		       ? -errno
		       : 0;
}

static int become_user(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};
	const struct account *user = &monitor.workload;

	if (setgroups(user->group_count, user->groups) ||
	    setresgid(user->gid, user->gid, user->gid) ||
	    setresuid(user->uid, user->uid, user->uid) || syscall(SYS_capset, &header, none))
		return -errno;
	/* The controller switched huge pages off for itself. */
	prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
	/* From now on, no exec grants an id or a capability that the process does not have. */
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? -errno : 0;
}

static int take_stdio(void)
{
	if (setpgid(0, 0) || (streams_terminal() >= 0 && tcsetpgrp(streams_terminal(), getpid())))
		return -errno;
	for (int fd = 0; fd < STDIO_COUNT; fd++)
		if (dup2(monitor.plan.fds[fd], fd) < 0)
			return -errno;
	return 0;
}

/* Closing on exec is too late: a #! line could lead through /proc/self/fd, and out of the view. */
static int close_all_but(int kept)
{
	return (kept > STDIO_COUNT && close_range(STDIO_COUNT, kept - 1, 0)) ||
			       close_range(kept + 1, ~0U, 0)
		       ? -errno
		       : 0;
}

static void reset_signals(void)
{
	json_int_t ignored = json_get_integer(plan_get("launch"), "ignored");
	sigset_t none;

	/* The template was started with every signal at its default. */
	for (int number = 1; number <= SIGSYS; number++)
		if (ignored >> (number - 1) & 1)
			signal(number, SIG_IGN);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

static int install_filter(int startup)
{
	static struct sock_filter instructions[BPF_MAXINSNS];
	ssize_t size = pread(plan_fd(SPAWN_FD_FILTER), instructions, sizeof(instructions), 0);
	struct sock_fprog filter = { (unsigned short)((size_t)size / sizeof(*instructions)),
				     instructions };
	AUTO(json_decref) json_t *body = json_object();
	AUTO(close) int listener = -1;

	if (size < 0)
		return -errno;
	listener = (int)syscall(
		SYS_seccomp, SECCOMP_SET_MODE_FILTER,
		SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &filter);
	return listener < 0 ? -errno : channel_send(startup, body, &listener, 1);
}

static _Noreturn void give_up(int startup, const char *step, int err, int status)
{
	channel_send(startup, json_pack("{s:s*,s:i}", "step", step, "errno", -err), NULL, 0);
	_exit(status);
}

static void require(int startup, const char *step, int err)
{
	if (err)
		give_up(startup, step, err, RUN_EXIT_FAILED);
}

static _Noreturn void become_workload(int startup, int ruleset, char *const *environment)
{
	const char *step;
	int err;

	require(startup, "apply `resources`", join_limiting_cgroups());
	require(startup, "pass on stdio", take_stdio());
	require(startup, "drop privileges", become_user());
	if (ruleset >= 0) {
		require(startup, "enforce the Landlock rules", landlock_enforce(ruleset));
		require(startup, "install the seccomp filter", install_filter(startup));
	}
	require(startup, "close the monitor's descriptors", close_all_but(startup));
	require(startup, "apply the caller's resource limits", apply_limits());
	umask((mode_t)json_get_integer(plan_get("launch"), "umask") & ACCESSPERMS);
	reset_signals();
	err = slurm_prepare_workload(startup, &step);
	require(startup, step, err);
	/* As the path has a slash, this only adds the shell's handling of a script with no #!. */
	execvpe(program, monitor.arguments, environment);
	err = -errno;
	give_up(startup, NULL, err,
		err == -ENOENT && !*monitor.program ? RUN_EXIT_NOT_FOUND : RUN_EXIT_NOT_EXECUTABLE);
}

static int cannot_start(int error)
{
	monitor_notice("cannot start the command: %s", strerror(error));
	return RUN_EXIT_FAILED;
}

int workload_start(int ruleset, const char *directory, struct workload *ret_workload)
{
	struct clone_args arguments = {
		.flags = CLONE_INTO_CGROUP,
		.exit_signal = SIGCHLD,
		.cgroup = (uint64_t)monitor.clearance.fds[0],
	};
	char **environment = environment_build(directory);
	int startup[2];
	long pid;

	if (!environment || leave_keyring() ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, startup))
		return cannot_start(errno);
	if (choose_program(environment, directory)) {
		monitor_notice("%s: command not found", monitor.arguments[0]);
		return RUN_EXIT_NOT_FOUND;
	}
	raise_hard_limits();
	pid = syscall(SYS_clone3, &arguments, sizeof(arguments));
	if (pid < 0)
		return cannot_start(errno);
	if (pid == 0)
		become_workload(startup[1], ruleset, environment);
	close(startup[1]);
	*ret_workload = (struct workload){ (pid_t)pid, startup[0], -1 };
	return 0;
}

void workload_hear(struct workload *workload)
{
	AUTO(message_clear) struct message message = {};
	int error;

	if (channel_receive(workload->startup, &message)) {
		close_at_scope_end(&workload->startup);
		return;
	}
	error = (int)json_get_integer(message.body, "errno");
	if (json_object_get(message.body, "slurm"))
		monitor_tell_caller(json_incref(message.body), message.fds[0]);
	else if (message.fd_count)
		workload->listener = MOVE_FD(message.fds[0]);
	else if (json_get_string(message.body, "step"))
		monitor_notice("cannot %s: %s", json_get_string(message.body, "step"),
			       strerror(error));
	else
		exec_failure_explain(program, error);
}
