/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The controller's side of the proxy: starts it, restarts it when it dies, tells it about
 * sandboxes and listeners, and answers its few questions. The link remembers what it was told, so
 * a restarted proxy is brought up to date without the callers' help.
 */
#pragma once

#include <jansson.h>
#include <sys/types.h>

#include "common/failure.h"

struct controller;
struct image;
struct proxy_link;

/* Also opens the CA, so the files of common/trust.h exist afterwards. */
int proxy_link_start(struct controller *owner, struct failure *failure,
		     struct proxy_link **ret_link);
/* Ends the proxy and waits for it. */
void proxy_link_stop(struct proxy_link *link);

/* The running proxy, or 0 between a crash and the restart. */
pid_t proxy_link_pid(const struct proxy_link *link);

/* What the proxy knows of a sandbox. The link copies it, and takes its own references. */
struct proxy_sandbox {
	uint32_t id; /* As in flow records. */
	const char *name;
	uint32_t revision;
	struct image *image;
	json_t *filters;       /* Providers and routes for controller/proxy/filter.h, or NULL. */
	bool decrypt_attached; /* `attach --decrypt` */
	bool quarantined;
};

/*
 * Adds a sandbox or replaces what is known of it. On return no proxy judges by the old state, and
 * the connections that the new one refuses are closed. On failure the old state stays.
 */
int proxy_link_set_sandbox(struct proxy_link *link, const struct proxy_sandbox *sandbox,
			   struct failure *failure);
/* Closes the sandbox's connections and forgets it. */
void proxy_link_remove_sandbox(struct proxy_link *link, uint32_t id);

/*
 * Hands over a bound socket of the network namespace with this cookie: a listening stream socket
 * or a datagram socket, of either family. The caller keeps it open until it removes the listeners.
 */
int proxy_link_add_listener(struct proxy_link *link, uint64_t netns_cookie, int fd);
void proxy_link_remove_listeners(struct proxy_link *link, uint64_t netns_cookie);
