// SPDX-License-Identifier: Apache-2.0
#include "tools/client.h"

static int start_main(int argc, char **argv)
{
	const struct argp argp = {
		.doc = "Start the controller unless it runs. Root's `load` and `run` do this themselves; "
		       "members of the group osbpf need it done once."
	};
	AUTO(message_clear) struct message request = client_request("status");

	argp_parse(&argp, argc, argv, 0, NULL, NULL);
	return client_call(&request, CLIENT_MAY_START, NULL);
}

COMMAND("start", "Start the controller", start_main);
