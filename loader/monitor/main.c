// SPDX-License-Identifier: Apache-2.0
/* osbpf-monitor: sets a workload up, step by step, and stays with it. See loader/spawn.h. */
#include "common/file.h"
#include "loader/monitor/exec_watch.h"
#include "loader/monitor/landlock.h"
#include "loader/monitor/lasting.h"
#include "loader/monitor/monitor.h"
#include "loader/monitor/narrowing_watch.h"
#include "loader/monitor/seal.h"
#include "loader/monitor/streams.h"
#include "loader/monitor/supervise.h"
#include "loader/monitor/template.h"
#include "loader/monitor/view.h"

#include <signal.h>

/* A process that moves only its own thread waits for no RCU grace period. */
static int join_callers_cgroups(void)
{
	const json_t *index;
	size_t i;

	json_array_foreach(clearance_get("joined"), i, index) {
		int err = fd_write_all(message_fd(&monitor.clearance, index), "0", 1);

		if (err)
			return monitor_fail(err, "cannot join the caller's cgroups: %m");
	}
	return 0;
}

/* The controller does this too, but may be gone. */
static void remove_limiting_cgroups(void)
{
	const json_t *cgroup;
	size_t i;

	json_array_foreach(clearance_get("limited"), i, cgroup)
		unlinkat(message_fd(&monitor.clearance, json_object_get(cgroup, "parent")),
			 json_get_string(cgroup, "name"), AT_REMOVEDIR);
}

/* Returns the ruleset. */
static int prepare_landlock(void)
{
	AUTO(mount_table_clear) struct mount_table mounts = {};

	return seal_view(&mounts) ?: narrowing_watch_start() ?: exec_watch_start(&mounts) ?: landlock_build();
}

static int prepare_view(void)
{
	int err = monitor_read_launch();

	err = err ?: lasting_prepare();
	err = err ?: view_join_caller();
	err = err ?: streams_prepare();
	err = err ?: view_build();
	return err ?: streams_open_terminal();
}

/* Returns the exit status. */
static int run(bool *ret_started)
{
	AUTO(close) int ruleset = -1;
	struct workload workload;
	const char *directory;
	int status;

	if (prepare_view() || (monitor.landlock_abi && (ruleset = prepare_landlock()) < 0) ||
	    join_callers_cgroups()) {
		monitor_notice("%s", monitor.failure.text);
		return RUN_EXIT_FAILED;
	}
	directory = view_enter_directory();
	status = directory ? workload_start(ruleset, directory, &workload) : RUN_EXIT_FAILED;
	*ret_started = status == 0;
	streams_release();
	return status ?: supervise(&workload);
}

int main(void)
{
	bool started = false;
	sigset_t all;
	int status;

	if (geteuid() != 0 || fcntl(SPAWN_LINK_FD, F_GETFD) < 0) {
		fputs("osbpf-monitor is started by the controller; use `osbpf run`\n", stderr);
		return EXIT_FAILURE;
	}
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, NULL);
	template_serve();
	if (setsid() < 0 || monitor_receive_plan())
		return EXIT_FAILURE;

	status = run(&started);
	streams_finish();
	remove_limiting_cgroups();
	if (!started || json_is_true(plan_get("holds_name")))
		fd_write_all(SPAWN_LINK_FD, "", 1);
	monitor_tell_caller(json_pack("{s:i}", "exit", status), -1);
	return EXIT_SUCCESS;
}
