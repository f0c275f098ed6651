/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The proxy's listeners, one set in each network namespace that has sandboxed processes. The
 * controller holds them, so nothing can take their ports while the proxy restarts.
 */
#pragma once

#include "common/failure.h"

/*
 * Serves the controller's own namespace and those of the members' processes. Call it after the
 * proxy has started and the sandboxes have been adopted.
 */
int netns_start(struct failure *failure);
void netns_stop(void);

/* Serves a namespace (a borrowed /proc/PID/ns/net) until no sandboxed process is left in it. */
int netns_serve(int netns_fd, struct failure *failure);

/* The same for a process, unless it has ended. Fits cgroup_for_each_process(). */
int netns_serve_process(pid_t pid, void *failure);

/* Looks soon for namespaces to serve. Call it on an OSBPF_REASON_NO_PROXY event. */
void netns_rescan(void);
