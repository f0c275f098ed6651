// SPDX-License-Identifier: Apache-2.0
/* The placeholders of a sandbox, for a workload that something other than `run` starts. */
#include "controller/provider.h"
#include "controller/sandbox.h"

static int handle_credential_variables(struct request *request)
{
	json_t *reply = request->reply.body;
	struct sandbox *sandbox;
	json_t *variables;
	int err = sandbox_find(request, &sandbox);

	err = err
		      ?: provider_environment(sandbox->owner, sandbox->settings, &variables,
					      &request->failure);
	if (err)
		return err;
	return json_object_set_new(reply, "variables", variables) ? -ENOMEM : 0;
}

REQUEST_HANDLER("credential-variables", handle_credential_variables);
