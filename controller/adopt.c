// SPDX-License-Identifier: Apache-2.0
/* Takes over what an earlier controller left, whether it crashed or the machine was restarted. */
#include "controller/core.h"

#include "common/cgroup.h"
#include "controller/attach.h"
#include "controller/events.h"
#include "controller/marks.h"
#include "controller/store.h"
#include "loader/kernel.h"

#include <utlist.h>

/* For an image from another boot or release. Paths are resolved with the owner's rights. */
static int compile_again(struct sandbox *sandbox, struct failure *failure)
{
	AUTO(draft_clear)
	struct draft draft = { json_incref(sandbox->settings), json_incref(sandbox->sources), NULL,
			       sandbox->uses_lsm };
	AUTO(account_clear) struct account owner = {};
	AUTO(close) int root_fd = view_open_root(sandbox);
	int err = account_lookup(sandbox->owner, &owner);

	if (err)
		return fail(failure, err, "its owner has no account");
	if (!sandbox->members)
		err = draft_choose_backend(&draft, failure);
	if (!err)
		err = draft_compile(&draft, sandbox->owner,
				    (struct viewpoint){ &owner, MAX(root_fd, -1) }, failure);
	return err ?: sandbox_swap(sandbox, &draft, failure);
}

/* One sandbox that cannot be restored must not keep the others from being served. */
static int set_aside(struct sandbox *sandbox, const char *cause, struct failure *failure)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	const struct policy_context context = { .root_fd = -1, .offline = true };
	int err = sandbox->image ? 0
				 : policy_compile(NULL, 0, &context, &diagnostics, &sandbox->image);

	sandbox->fault = strdup(cause);
	if (err || !sandbox->fault)
		return fail(failure, err ?: ENOMEM, "cannot restore '%s': %s", sandbox->name,
			    cause);
	events_sandbox_changed(sandbox);
	events_note(AUDIT_KIND_POLICY, sandbox, NULL, "restore", "failed: %s", cause);
	return 0;
}

/*
 * A crash cut its start short, or someone has removed the pins. A command must not go on
 * unconfined; attached processes are not osbpf's to end.
 */
static void drop_unbound(struct member *member)
{
	if (cgroup_populated(member->path) > 0)
		events_note(AUDIT_KIND_LIFECYCLE, member->sandbox, NULL, "restore",
			    "%s is not confined, and is %s", member->path,
			    member->kind == MEMBER_RUN ? "killed" : "left out");
	if (member->kind == MEMBER_RUN)
		cgroup_kill(member->path);
	member_release(member);
}

static int restore(struct sandbox *sandbox, struct failure *failure)
{
	struct member *member, *next;
	struct failure cause;
	int err;

	DL_FOREACH_SAFE(sandbox->members, member, next)
		if (attach_undo_if_unfinished(member) ||
		    !kernel_is_bound(controller.kernel, member->cgroup_id))
			drop_unbound(member);

	/* If the pins were lost, the kernel has forgotten the marks. */
	if (sandbox->image)
		err = marks_restore(sandbox, sandbox->image, &cause)
			      ?: sandbox_enforce(sandbox, &cause);
	else
		err = compile_again(sandbox, &cause);
	if (err)
		return set_aside(sandbox, cause.text, failure);
	if (marks_of(sandbox))
		marks_changed(sandbox);
	return 0;
}

int sandboxes_adopt(struct failure *failure)
{
	int err = store_open(failure) ?: store_read_sandboxes(sandbox_adopt, failure)
				      ?: store_read_members(failure);

	for (struct sandbox *box = sandbox_first(); box && !err; box = sandbox_next(box))
		err = restore(box, failure);
	if (!err)
		kernel_drop_unadopted(controller.kernel);
	return err;
}
