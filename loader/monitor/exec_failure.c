// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/exec_failure.h"

#include "common/file.h"
#include "loader/monitor/interpreter.h"
#include "loader/monitor/layers.h"

struct suspect {
	char path[PATH_MAX];
	bool present;
	bool is_script;
	char interpreter[INTERPRETER_SIZE_MAX];
};

static void examine(const char *path, struct suspect *suspect)
{
	AUTO(close) int fd = -1;

	account_enter(&monitor.workload);
	suspect->present = realpath(path, suspect->path);
	if (!suspect->present)
		snprintf(suspect->path, sizeof(suspect->path), "%s", path);
	fd = open(suspect->path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	suspect->is_script = fd >= 0 && interpreter_of_script(fd, suspect->interpreter);
	account_leave();
}

/* Returns whether the policy is to blame. */
static bool blame_policy(const char *program, const struct suspect *suspect)
{
	const struct image_file *rule = evaluate_file_rule(monitor.image, suspect->path);
	struct decision decision = evaluate_exec(monitor.image, suspect->path);
	bool readable = rule && rule->access != FILE_DENY;

	if (rule && !readable && rule->origin == FILE_FROM_PROTECTED)
		monitor_notice("cannot run %s: no sandbox can read osbpf's own state", program);
	else if (decision.verdict != POLICY_ALLOW && decision.reason == POLICY_DENY_RULE &&
		 decision.at.line)
		monitor_notice("cannot run %s: %s:%u denies %s", program,
			       image_source_name(monitor.image, decision.at), decision.at.line,
			       suspect->path);
	else if (!readable || (!suspect->present && layer_is_private_at(suspect->path)))
		monitor_notice("cannot run %s: the policy does not grant it; add the line `- %s` "
			       "(or a directory above it) under filesystem_policy.read_only",
			       program, suspect->path);
	else if (decision.verdict != POLICY_ALLOW)
		monitor_notice("cannot run %s: the policy does not let it run; add the line `- %s` "
			       "under process.exec.allow",
			       program, suspect->path);
	else
		return false;
	return true;
}

void exec_failure_explain(const char *program, int error)
{
	struct suspect command;
	struct suspect interpreter;

	examine(program, &command);
	if (blame_policy(program, &command))
		return;
	if (command.is_script) {
		examine(command.interpreter, &interpreter);
		if (!interpreter.present && !layer_is_private_at(interpreter.path)) {
			monitor_notice("cannot run %s: its interpreter %s is missing", program,
				       interpreter.path);
			return;
		}
		if (blame_policy(program, &interpreter))
			return;
	}
	monitor_notice("cannot run %s as uid %u: %s", program, monitor.workload.uid,
		       strerror(error));
}
