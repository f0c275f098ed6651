/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Starts workloads. Each gets a monitor: a root process that is pid 1 of the workload's PID
 * namespace, stays outside the sandbox's cgroup and outlives the controller. If it dies, the
 * kernel kills the workload, so nothing runs on without the checks that the monitor makes.
 *
 * The controller first sends the plan, with the descriptors of enum spawn_fd:
 *   "sandbox"        its id
 *   "launch"         the caller's word: see spawn_session.h
 *   "landlock"       the kernel's Landlock ABI; 0 under BPF-LSM
 *   "filter"         enum spawn_filter_flag
 *   "caller"         the account whose rights open every path: {"uid", "gid", "groups"}
 *   "from_root"      whether root asked, though in a user's sandbox "caller" is that user
 *   "workload"       the same, with "name", "shell" and "group_names" [{"gid", "name"}]
 *   "environment"    variables that win over the caller's
 *   "data"           the directory, owned by the workload's user, for what outlasts the run
 *   "data_fd"        the index of its descriptor
 *   "keeps_home"     whether the private home lasts
 *   "follows_caller" whether to start in the caller's directory, if the policy grants it
 *   "holds_name"     whether the sandbox has a name that it gives up when this run ends
 *   "slurm"          the path of osbpf-slurm, if the run needs it: see monitor/slurm.h
 *   "state"          the path of the state directory
 *   "root_only"      the index of spawn_root_only_namespace(), if there is one
 *
 * While the monitor builds the view, the controller makes and confines a cgroup and answers the
 * caller. It then sends the clearance, whose first descriptor is that cgroup:
 *   "cgroup", "cgroup_id"
 *   "limits"         [soft, hard] for each resource limit in turn
 *   "joined"         indexes of the `tasks` files of the caller's v1 cgroups
 *   "limited"        the v1 cgroups made for this workload: [{"tasks", "parent", "name"}]
 *   "limit_files"    the paths of the files that show the workload's v1 limits
 *
 * The monitor sends a byte, before it tells the caller of the end, if the caller's next request
 * must find the run gone: when it holds a name, or when no process ever entered its cgroup.
 */
#pragma once

#include "common/failure.h"
#include "loader/spawn_session.h"

#include <sys/types.h>

/* The monitor's end of the link to the controller. */
#define SPAWN_LINK_FD 3

enum spawn_fd {
	/* Those of enum launch_fd come first. */
	SPAWN_FD_SESSION = LAUNCH_FD_COUNT,
	SPAWN_FD_IMAGE,
	SPAWN_FD_STATE,
	/* The caller's. */
	SPAWN_FD_ROOT,
	SPAWN_FD_MOUNT_NS,
	SPAWN_FD_NET_NS,
	SPAWN_FD_UTS_NS,
	/* Only under Landlock. */
	SPAWN_FD_FILTER,
	SPAWN_FD_SCRIPTS,
	SPAWN_FD_INBOX,
};

/*
 * Monitors are forked from a template: one idle osbpf-monitor, a child of the controller, which
 * saves each run an exec. It takes these, and answers on the new link with "pid" and a pidfd, or
 * with "errno".
 */
enum template_fd {
	TEMPLATE_FD_LINK,
	TEMPLATE_FD_CGROUP,
	TEMPLATE_FD_COUNT,
};

/*
 * Has a monitor started in the cgroup `cgroup_fd`, and returns the link to it without waiting. It
 * ends if the link closes before the clearance has come.
 */
int spawn_monitor(int cgroup_fd, struct failure *failure);

/* Returns the monitor's pidfd. */
int spawn_await_monitor(int link, pid_t *ret_pid, struct failure *failure);

/* The first ABI with which Landlock judges connections to unix sockets by path. */
#define LANDLOCK_ABI_UNIX_SOCKETS 9

/* The kernel's Landlock ABI, or the reason why `run` cannot use it. */
int spawn_landlock_abi(struct failure *failure);

/* A borrowed user namespace that maps root's ids alone, for ID-mapped mounts; or -1. */
int spawn_root_only_namespace(void);
