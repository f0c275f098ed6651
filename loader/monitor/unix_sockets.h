/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Mediates unix sockets where Landlock cannot.
 *
 * A filter cannot tell which connect() is for a unix socket, and another thread can swap the
 * descriptor and the address after any check. So the workload never holds a unix socket that
 * could still connect: socket() gives it a stand-in that is connected already, and at bind() or
 * connect() the monitor puts a listening or connected socket in its place. Any other such call can
 * then safely go on in the kernel. Datagram sockets, which send to any address, get neither.
 */
#pragma once

#include "loader/monitor/syscall_watch.h"

void unix_sockets_create(const struct call *call);

/* For bind() and connect(). */
void unix_sockets_address(const struct call *call);

/* Tries the connections that found a full backlog. Returns milliseconds until next time, or -1. */
int unix_sockets_retry(void);
