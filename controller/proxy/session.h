/* SPDX-License-Identifier: Apache-2.0 */
/* One connection from a sandbox: who made it, where it leads, and what the policy says of it. */
#pragma once

#include "common/audit_event.h"
#include "controller/proxy/exchange.h"
#include "controller/proxy/tenant.h"
#include "policy-compiler/evaluate.h"

struct model_route;
struct osbpf_flow;

/* Where an upstream connection really leads, for checking it again. */
struct peer {
	bool known; /* Not if a company proxy had to resolve the name. */
	struct in6_addr address;
};

struct session {
	struct tenant *tenant;
	/* Of tenant->policy.image. Valid once `granted`, which it is for every filter. */
	struct policy_connection policy;
	struct destination destination;
	const char *rule;
	/* If an inference route takes this host: the route, and the policy's match for its back
	 * end. */
	const struct model_route *route;
	struct policy_connection backend;

	/* The process. */
	uint32_t pid;
	bool attached;
	bool decrypted; /* `attach --decrypt` */
	bool observed;	/* `attach --audit`: what the rules refuse is logged, and let through. */
	const char *binary;
	struct audit_text ancestors;
	struct audit_text invoked; /* Paths as given to exec, each ended by NUL. */

	/* A program that dialled a real address is judged once it has said which host it wants. */
	bool judged;
	bool granted; /* A judged session that is not granted is an observed one. */
	bool by_address;
	bool dialled_by_name;
	struct in6_addr dialled;
	char host[HOST_NAME_LENGTH_MAX + 1];

	struct wire *wire; /* Its owner calls session_close(). */
	struct exchange *exchanges;
	struct origin *origin; /* The pool's, kept to spare each request a lookup. */
	bool relayed;
	bool has_peer;
	struct peer peer; /* The latest that passed session_may_reach(). */
	unsigned int requests;
	unsigned int references;
	struct session *prev, *next;
	char paths[];
};

/* An event of this session, with the process, the destination and the connection's rule. */
struct audit_event session_event(const struct session *session, enum audit_kind kind,
				 enum audit_verdict verdict);

/* The AUDIT_FLAG_ bits for a denial. */
uint8_t session_denial_flags(const struct decision *decision);

/* Logs what became of the connection. */
void session_log(const struct session *session, enum audit_verdict verdict, uint8_t flags,
		 const char *format, ...) PRINTF_LIKE(4);

/* Takes the socket. */
void session_start(struct tenant *tenant, int fd, const struct osbpf_flow *flow);

/* Judges the connection as one to this name or, if NULL, to the dialled address. Logs a denial. */
bool session_judge(struct session *session, const char *name);
/* Whether the dialled address, or a name for it in /etc/hosts, is allowed. Logs nothing. */
bool session_address_is_allowed(const struct session *session);

enum policy_stream session_stream(const struct session *session);
/* Whether bytes that the proxy does not understand may pass. */
bool session_may_relay(const struct session *session);
bool session_may_reach(struct session *session, const struct peer *peer);
/* Whether its upstream is this host's loopback, whatever the name would resolve to. */
bool session_leads_to_loopback(const struct session *session);
/* Whether its endpoint has `allowed_ips`. */
bool session_is_held_to_ranges(const struct session *session);

/* After the tenant's policy has changed. */
void session_recheck(struct session *session);

/* Call when the client's wire has been let go, and every exchange is over. */
void session_close(struct session *session);

struct session *session_ref(struct session *session);
void session_unref(struct session *session);
