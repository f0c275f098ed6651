/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The start of a connection: finds out what the client speaks, checks any TLS server name, and
 * hands the session to an HTTP codec or to a relay.
 */
#pragma once

struct session;

void opening_start(struct session *session);
