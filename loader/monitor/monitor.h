/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the monitor knows, from the controller's plan (loader/spawn.h) and from the caller
 * (loader/spawn_session.h). It lasts as long as the process, which has one thread.
 *
 * Once it has joined the caller's mount namespace, the monitor is root among files that others
 * control: it loads nothing from there, and reaches a path with its own rights only to restrict it.
 */
#pragma once

#include "common/account.h"
#include "common/audit_inbox.h"
#include "common/channel.h"
#include "common/failure.h"
#include "loader/spawn.h"
#include "loader/spawn_session.h"
#include "loader/spawn_syscalls.h"
#include "policy-compiler/evaluate.h"

#include <limits.h>

struct monitor {
	struct message plan;
	struct message clearance;
	struct image *image;
	struct account caller;
	struct account workload;
	int landlock_abi; /* 0 under BPF-LSM */
	unsigned int filter_flags;
	/* The controller's /proc, which no rule or mount of the sandbox affects. */
	int host_proc;
	/* The sandbox's, whatever a rule or a --mount puts at /proc. */
	int own_proc;
	struct audit_inbox inbox;

	/* The caller's word. */
	const char *directory;
	const char *program;
	const char *real_program;
	char **arguments;
	char **variables;

	struct failure failure;
};

extern struct monitor monitor;

#define monitor_fail(error, ...) fail(&monitor.failure, error, __VA_ARGS__)

static inline int plan_fd(enum spawn_fd which)
{
	return monitor.plan.fds[which];
}

static inline const json_t *plan_get(const char *key)
{
	return json_object_get(monitor.plan.body, key);
}

/* Waits for the clearance, if it has not come yet. If it never does, the monitor exits. */
const json_t *clearance_get(const char *key);

static inline const char *policy_text(text_ref text)
{
	return image_text(monitor.image, text);
}

/* `rule` is each file rule in turn, parents first. */
#define FILE_RULES_FOREACH(rule)                                                                   \
	for (const struct image_file *(rule) = monitor.image->files;                               \
	     (rule) < monitor.image->files + monitor.image->file_count; (rule)++)

static inline const struct image_file *rule_parent(const struct image_file *rule)
{
	return rule->parent == IMAGE_NONE ? NULL : &monitor.image->files[rule->parent];
}

static inline bool policy_grants(const char *path, enum file_access access)
{
	return evaluate_file(monitor.image, path, access).verdict == POLICY_ALLOW;
}

#define FD_LINK_SIZE 32

/* The name, below `host_proc`, that leads to a descriptor of the monitor's. */
const char *monitor_fd_link(int fd, char link[FD_LINK_SIZE]);

int monitor_receive_plan(void);
int monitor_read_launch(void);

/* Takes the reference to `body`. `fd` is borrowed, or -1. */
void monitor_tell_caller(json_t *body, int fd);

/* A line for the caller's stderr. */
void monitor_notice(const char *format, ...) PRINTF_LIKE(1);

/* path_open() with the caller's rights. */
int monitor_open_as_caller(int dir_fd, const char *path);

/* Where one of the monitor's descriptors leads, as the workload sees it. */
int monitor_path_of(int fd, char ret_path[PATH_MAX]);

/* Opens the file behind one of the monitor's descriptors again. */
int monitor_reopen(int fd, int flags);
