// SPDX-License-Identifier: Apache-2.0
/*
 * Cuts a sandbox's network and freezes it. Both are kept in the kernel alone, so they outlast a
 * controller, and end with the processes at a reboot.
 */
#include "controller/core.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "controller/events.h"
#include "controller/slurm.h"
#include "loader/kernel.h"

#include <utlist.h>

/* Does not wait, so that a stuck cgroup holds up neither the others nor the proxy. */
static void start_freezing(const struct sandbox *sandbox)
{
	const struct member *member;

	DL_FOREACH(sandbox->members, member) {
		AUTO(close) int fd = open(member->path, O_PATH | O_DIRECTORY | O_CLOEXEC);

		file_write(fd, "cgroup.freeze", "1");
	}
}

static int freeze_members(struct request *request, const struct sandbox *sandbox, bool frozen)
{
	const struct member *member;
	int result = 0;

	DL_FOREACH(sandbox->members, member) {
		int err = cgroup_freeze(member->path, frozen);

		if (err && err != -ENOENT && err != -ENODEV)
			result = request_fail(request, err, "cannot %s the processes in %s: %m",
					      frozen ? "freeze" : "thaw", member->path);
	}
	return result;
}

/* It refuses everything for a sandbox with a fault as it is. */
static int tell_proxy(struct request *request, struct sandbox *sandbox)
{
	return sandbox->fault ? 0 : sandbox_tell_proxy(sandbox, &request->failure);
}

static int impose(struct request *request, struct sandbox *sandbox, enum osbpf_quarantine level)
{
	int frozen, told;

	kernel_quarantine(controller.kernel, sandbox->id, level);
	start_freezing(sandbox);
	slurm_notice_jobs(request, sandbox);
	told = tell_proxy(request, sandbox);
	frozen = freeze_members(request, sandbox, true);
	events_note(AUDIT_KIND_LIFECYCLE, sandbox, &request->caller, "quarantine", "%s",
		    sandbox->name);
	return told ?: frozen;
}

static int release(struct request *request, struct sandbox *sandbox)
{
	int told, thawed;

	kernel_quarantine(controller.kernel, sandbox->id, OSBPF_QUARANTINE_NONE);
	told = tell_proxy(request, sandbox);
	thawed = freeze_members(request, sandbox, false);
	events_note(AUDIT_KIND_LIFECYCLE, sandbox, &request->caller, "release", "%s",
		    sandbox->name);
	return thawed ?: told;
}

static int handle_quarantine(struct request *request)
{
	enum osbpf_quarantine own = caller_is_root(&request->caller) ? OSBPF_QUARANTINE_BY_ROOT
								     : OSBPF_QUARANTINE_BY_OWNER;
	enum osbpf_quarantine current;
	struct sandbox *sandbox = NULL;
	int err = sandbox_find_any(request, &sandbox) ?: sandbox_check_changeable(request, sandbox);

	if (err)
		return err;
	current = kernel_sandbox_row(controller.kernel, sandbox->id)->quarantined;
	if (!json_get_flag(request->message.body, "release"))
		return impose(request, sandbox, MAX(own, current));
	if (current == OSBPF_QUARANTINE_NONE)
		return request_fail(request, EALREADY, "'%s' is not in quarantine", sandbox->name);
	if (current > own)
		return request_fail(request, EACCES,
				    "root put '%s' in quarantine, so only root may release it",
				    sandbox->name);
	return release(request, sandbox);
}

REQUEST_HANDLER("quarantine", handle_quarantine);
