// SPDX-License-Identifier: Apache-2.0
/* `osbpf prove --fleet` over the loaded sandboxes that the caller controls. */
#include "policy-compiler/fleet.h"

#include "controller/sandbox.h"
#include "policy-compiler/memory.h"

static int handle_fleet(struct request *request)
{
	AUTO(free) VECTOR(struct fleet_member) members = { 0 };
	AUTO(arena_clear) struct arena arena = { 0 };

	for (const struct sandbox *box = sandbox_first(); box; box = sandbox_next(box)) {
		struct fleet_member member = { box->name, box->image };

		if (!caller_controls(&request->caller, box->owner))
			continue;
		/* Names are per owner. */
		if (box->owner != request->caller.user.uid)
			member.name = arena_format(&arena, "%u/%s", box->owner, box->name);
		vector_push(&members, member);
	}
	return json_object_set_new(request->reply.body, "fleet",
				   fleet_report(members.items, members.count))
		       ? -ENOMEM
		       : 0;
}

REQUEST_HANDLER("fleet", handle_fleet);
