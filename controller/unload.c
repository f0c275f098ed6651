// SPDX-License-Identifier: Apache-2.0
/* Removes one sandbox, or all of them and the controller. */
#include "controller/core.h"

#include "common/cgroup.h"
#include "controller/events.h"
#include "controller/slurm.h"

#include <utlist.h>

static int check_removable(struct request *request, const struct sandbox *sandbox)
{
	if (json_get_flag(request->message.body, "kill") || !sandbox_is_occupied(sandbox))
		return 0;
	return request_fail(request, EBUSY,
			    "processes are inside '%s'; end or detach them, or give --kill",
			    sandbox->name);
}

static int unload(struct request *request, struct sandbox *sandbox)
{
	struct member *member;
	int err = 0;

	slurm_notice_jobs(request, sandbox);
	DL_FOREACH(sandbox->members, member) {
		if (json_get_flag(request->message.body, "kill") && member_is_occupied(member))
			err = cgroup_kill(member->path);
		if (err && err != -ENOENT)
			return request_fail(request, err, "cannot end the processes in %s: %m",
					    member->path);
	}
	while (sandbox->members) {
		err = member_release(sandbox->members);
		if (err)
			return request_fail(request, err, "cannot remove %s: %m",
					    sandbox->members->path);
	}
	events_note(AUDIT_KIND_LIFECYCLE, sandbox, &request->caller, "unload", "%s", sandbox->name);
	return sandbox_remove(sandbox);
}

static int handle_unload(struct request *request)
{
	struct sandbox *sandbox = NULL;

	return sandbox_find_any(request, &sandbox) ?: sandbox_check_changeable(request, sandbox)
		       ?: check_removable(request, sandbox) ?: unload(request, sandbox);
}

REQUEST_HANDLER("unload", handle_unload);

static int handle_shutdown(struct request *request)
{
	int err = 0;

	if (!caller_is_root(&request->caller))
		return request_fail(
			request, EACCES,
			"only root may shut the controller down; `osbpf unload` removes a "
			"sandbox of your own");
	for (struct sandbox *box = sandbox_first(); box && !err; box = sandbox_next(box))
		err = check_removable(request, box);
	while (!err && sandbox_first())
		err = unload(request, sandbox_first());
	if (err)
		return err;

	controller.shutting_down = true;
	requests_stop();
	event_base_loopbreak(controller.events);
	/* Left open: its closing tells the caller that this process has ended. */
	request_take_socket(request);
	return 0;
}

REQUEST_HANDLER("shutdown", handle_shutdown);
