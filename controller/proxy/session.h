/* SPDX-License-Identifier: Apache-2.0 */
/* One connection from a sandbox: who made it, where it leads, and what the policy says of it. */
#pragma once

#include "controller/audit/event.h"
#include "controller/proxy/exchange.h"
#include "controller/proxy/tenant.h"
#include "policy-compiler/evaluate.h"

/* Where an upstream connection really leads, for checking it again. */
struct peer {
	bool known; /* Not if a company proxy had to resolve the name. */
	struct in6_addr address;
};

struct session {
	struct tenant *tenant;
	/* Of tenant->policy.image. Valid once `judged`, which it is for every filter. */
	struct policy_connection policy;
	struct destination destination;
	const char *rule;

	/* The process. */
	uint32_t pid;
	bool attached;
	const char *binary;
	struct audit_text ancestors;
	struct audit_text invoked; /* Paths as given to exec, each ended by NUL. */

	/* A program that dialled a real address is judged once it has said which host it wants. */
	bool judged;
	bool by_address;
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

/* Logs what became of the connection. */
void session_log(const struct session *session, enum audit_verdict verdict, uint8_t flags,
		 const char *format, ...) PRINTF_LIKE(4);

/* Takes an accepted socket. One that the kernel did not send here is closed. */
void session_accept(int fd, uint64_t netns_cookie, const struct sockaddr *peer);

/* Judges the connection as one to this name or, if NULL, to the dialled address. Logs a denial. */
bool session_judge(struct session *session, const char *name);

enum policy_stream session_stream(const struct session *session);
/* Whether bytes that the proxy does not understand may pass. */
bool session_may_relay(const struct session *session);
bool session_may_reach(struct session *session, const struct peer *peer);

/* After the tenant's policy has changed. */
void session_recheck(struct session *session);

/* Call when the client's wire has been let go, and every exchange is over. */
void session_close(struct session *session);

struct session *session_ref(struct session *session);
void session_unref(struct session *session);
