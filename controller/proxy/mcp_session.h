/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The MCP sessions that servers have opened for a sandbox. No rule speaks of DELETE, and on a host
 * that also has a REST API it could remove anything; so it passes only where it ends one of these.
 */
#pragma once

#include "controller/proxy/exchange.h"

/* Call with the response to a request that was judged as MCP. */
void mcp_session_note(struct exchange *exchange, const struct head *response);
/* Whether the request names a session that was opened at the same URL. */
bool mcp_session_is_known(struct exchange *exchange);
