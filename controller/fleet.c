// SPDX-License-Identifier: Apache-2.0
/* `osbpf prove --fleet` over the loaded sandboxes that the caller controls. */
#include "policy-compiler/fleet.h"

#include "controller/sandbox.h"
#include "policy-compiler/memory.h"

typedef VECTOR(struct fleet_member) member_vector;

static int report_fleet(void *members, struct message *result, struct failure *failure)
{
	const member_vector *fleet = members;

	if (json_object_set_new(result->body, "fleet", fleet_report(fleet->items, fleet->count)))
		return fail(failure, ENOMEM, "%m");
	return 0;
}

static int handle_fleet(struct request *request)
{
	AUTO(free) member_vector members = { 0 };
	AUTO(arena_clear) struct arena arena = { 0 };
	const struct message *result;
	int err;

	for (const struct sandbox *box = sandbox_first(); box; box = sandbox_next(box)) {
		struct fleet_member member = { box->name, box->image };

		if (!caller_controls(&request->caller, box->owner))
			continue;
		/* Names are per owner. */
		if (box->owner != request->caller.user.uid)
			member.name = arena_format(&arena, "%u/%s", box->owner, box->name);
		vector_push(&members, member);
	}
	/* No inputs: the report is of the sandboxes as they were when it was asked for. */
	err = request_run_job(request, json_array(), &(struct job){ report_fleet, &members, -1 },
			      &result)
		      ?: worker_outcome(result, &request->failure);
	if (!err)
		json_object_set(request->reply.body, "fleet",
				json_object_get(result->body, "fleet"));
	return err;
}

REPEATABLE_HANDLER("fleet", handle_fleet);
