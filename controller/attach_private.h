/* SPDX-License-Identifier: Apache-2.0 */
/* What the files behind `attach` and `detach` share. */
#pragma once

#include "controller/attach.h"

#include <limits.h>

/* Keys of a member's details. */
#define DETAIL_PID "pid"	 /* the root of the tree that was attached */
#define DETAIL_PENDING "pending" /* until the attach is complete */
#define DETAIL_THAW "thaw"	 /* the attach froze the cgroup, not its owner */

struct process {
	pid_t pid;
	pid_t parent;
	uint64_t start_ticks;
	uint64_t cgroup_id; /* of the member that it is in; 0 for none */
};

/* Starts zeroed. Sorted by pid once it is filled. */
struct process_list {
	struct process *processes;
	size_t count, capacity;
};

#define PROCESS_FOREACH(list, process)                                                             \
	for (struct process * (process) = (list)->processes;                                       \
	     (process) && (process) < (list)->processes + (list)->count; (process)++)

/* One request to attach. */
struct attachment {
	struct request *request;
	struct sandbox *sandbox;
	pid_t pid; /* 0 with --cgroup */
	char cgroup[PATH_MAX];
	bool dry_run, audit, network_only, decrypt;
	struct process_list processes;
};

static inline bool member_is_pending(const struct member *member)
{
	return json_get_flag(member->details, DETAIL_PENDING);
}

/* attach.c: the handler of the `attach` request. */
int attach_handle(struct request *request);

/* attach_process.c */

static inline void process_list_clear(struct process_list *list)
{
	free(list->processes);
	*list = (struct process_list){ 0 };
}
#define process_list_clear_at_scope_end process_list_clear

/* Adds the processes in and below a cgroup. */
int process_list_add_cgroup(struct process_list *list, const char *path, uint64_t cgroup_id);

/* Fills an empty list with a process and its descendants; -ESRCH if it has ended. */
int process_list_of_tree(struct process_list *list, pid_t root);

struct process *process_list_find(const struct process_list *list, pid_t pid);

/* Opens /proc/PID as a path. */
int process_open(pid_t pid);

int process_cgroup(pid_t pid, char ret_path[PATH_MAX]);

/* Where one of a process's links in /proc leads, as seen from that process's own root. */
int process_link_path(int proc_fd, const char *link, char ret_path[PATH_MAX]);

/* Gives each process the chain of its own executable and those of its ancestors in the list. */
int processes_seed(const struct process_list *list);

/* attach_target.c */

/* Reads the request's --pid or --cgroup; a pid is 0 for the latter. */
int attach_parse_target(struct request *request, pid_t *ret_pid, char ret_cgroup[PATH_MAX]);

/* Lists the target's processes, and refuses a target that must not or may not be attached. */
int attach_check_target(struct attachment *attachment);

/*
 * Makes the target's cgroups pending members and freezes them, then lists and checks their
 * processes again. After a failure some of those members may exist.
 */
int attach_capture_target(struct attachment *attachment);

/* Lifts enforcement and puts the processes back where and as they were. The member stays. */
int attach_release_target(const struct member *member);

/* attach_survey.c */

/* Lists in the reply what the processes hold that the policy refuses. Fails if it cannot be cut. */
int survey_files(const struct attachment *attachment);

/* Keeps the processes' stdio working under BPF-LSM. */
int survey_spare_stdio(const struct attachment *attachment);

/* Lists the connections that are cut; unless it is a dry run, cuts them and keeps the rest. */
int survey_sockets(const struct attachment *attachment);
