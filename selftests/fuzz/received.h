/* SPDX-License-Identifier: Apache-2.0 */
/* Reads again, as a server would, the requests that the proxy has sent on one connection. */
#pragma once

#include "selftests/fuzz/fuzz.h"

struct received_request {
	struct buffer method, target, host, fields, body;
	bool has_head, is_whole;
};

/*
 * Calls `check` for each request that has its head. Broken framing breaks a property. Unless the
 * server has agreed to an upgrade, what follows the offer of one is read as more requests.
 */
void received_requests(struct input bytes, bool upgraded,
		       void (*check)(struct received_request *request));
