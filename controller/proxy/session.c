/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/session.h"

#include "common/inference.h"
#include "controller/proxy/authority.h"
#include "controller/proxy/judge.h"
#include "controller/proxy/keyring.h"
#include "controller/proxy/log.h"
#include "controller/proxy/opening.h"
#include "controller/proxy/pool.h"
#include "controller/proxy/process.h"
#include "controller/proxy/resolver.h"

#include <stdarg.h>
#include <utlist.h>

struct audit_event session_event(const struct session *session, enum audit_kind kind,
				 enum audit_verdict verdict)
{
	return (struct audit_event){
		.sandbox = session->tenant->id,
		.kind = kind,
		.verdict = verdict,
		.flags = session->destination.tls ? AUDIT_FLAG_TLS : 0,
		.port = session->destination.port,
		.pid = session->pid,
		.binary = audit_string(session->binary),
		.ancestors = session->ancestors,
		.target = audit_string(session->host),
		.rule = audit_string(session->rule),
	};
}

void session_log(const struct session *session, enum audit_verdict verdict, uint8_t flags,
		 const char *format, ...)
{
	struct audit_event event = session_event(session, AUDIT_KIND_CONNECT, verdict);
	char reason[FAILURE_TEXT_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	event.flags |= flags;
	event.reason = audit_string(reason);
	proxy_log(&event);
}

static void add_paths(struct policy_identity *identity, const struct image *image,
		      struct audit_text paths, enum path_kind kind)
{
	for (size_t at = 0; at < paths.size; at += strlen(paths.data + at) + 1)
		if (!streq(paths.data + at, INFERENCE_BINARY))
			policy_identity_add(identity, image, paths.data + at, kind);
}

static struct decision evaluate(const struct session *session, const char *name,
				struct policy_connection *ret_policy)
{
	const struct image *image = session->tenant->policy.image;
	uint16_t port = session->destination.port;
	struct policy_identity identity = { .marks = session->tenant->marks };

	add_paths(&identity, image, session->ancestors, PATH_REAL);
	add_paths(&identity, image, session->invoked, PATH_INVOKED);
	return name ? evaluate_connect(image, &identity, name, port, ret_policy)
		    : evaluate_connect_address(image, &identity, &session->dialled, port,
					       ret_policy);
}

static bool allows(const struct session *session, const char *name)
{
	struct policy_connection policy;

	return evaluate(session, name, &policy).verdict == POLICY_ALLOW;
}

/* A program that found its host in /etc/hosts, and speaks neither TLS nor HTTP, gives no name. */
static bool find_listed_name(const struct session *session, char ret_name[HOST_NAME_LENGTH_MAX + 1])
{
	for (unsigned int i = 0; resolver_listed_name(&session->dialled, i, ret_name); i++)
		if (allows(session, ret_name))
			return true;
	return false;
}

bool session_address_is_allowed(const struct session *session)
{
	char name[HOST_NAME_LENGTH_MAX + 1];

	return allows(session, NULL) || find_listed_name(session, name);
}

uint8_t session_denial_flags(const struct decision *decision)
{
	switch (decision->reason) {
	case POLICY_NO_RULE:
	case POLICY_UNKNOWN_HOST:
	case POLICY_WRONG_PORT_OR_BINARY:
		return AUDIT_FLAG_NO_RULE;
	default:
		return 0;
	}
}

/*
 * By host alone, so that no other rule lets a byte through to a diverted vendor. The route has only
 * its own rule to reach the back end with, so no other keeps it open past a flow rule.
 */
static void apply_route(struct session *session, struct decision *decision)
{
	const struct tenant *tenant = session->tenant;
	const struct image *image = tenant->policy.image;
	struct policy_identity identity = { .marks = tenant->marks };
	struct decision onward;

	session->route = keyring_route_for(tenant->policy.keyring, session->host);
	if (decision->verdict != POLICY_ALLOW || (session->observed && !session->decrypted))
		session->route = NULL;
	if (!session->route)
		return;

	policy_identity_add(&identity, image, INFERENCE_BINARY, PATH_INVOKED);
	onward = evaluate_connect(image, &identity, session->route->destination.host,
				  session->route->destination.port, &session->backend);
	session->policy.middlewares |= session->backend.middlewares;
	if (onward.verdict != POLICY_ALLOW) {
		*decision = onward;
		session->route = NULL;
	}
}

/* Judges the session's host by the tenant's present policy. */
static bool apply_policy(struct session *session)
{
	struct decision decision =
		evaluate(session, session->by_address ? NULL : session->host, &session->policy);

	apply_route(session, &decision);
	session->has_peer = false;
	session->granted = decision.verdict == POLICY_ALLOW;
	session->judged = session->granted || session->observed;
	session->rule = decision.rule;
	if (!session->granted)
		session_log(
			session, session->observed ? AUDIT_VERDICT_AUDITED : AUDIT_VERDICT_DENIED,
			session_denial_flags(&decision), "%s", policy_reason_text(decision.reason));
	return session->judged;
}

bool session_judge(struct session *session, const char *name)
{
	char listed[HOST_NAME_LENGTH_MAX + 1];
	struct audit_event event;

	if (!name && !allows(session, NULL) && find_listed_name(session, listed))
		name = listed;
	session->by_address = !name;
	if (name)
		*(char *)mempcpy(session->host, name, strnlen(name, HOST_NAME_LENGTH_MAX)) = '\0';
	else
		address_text(&session->dialled, session->host);

	if (!apply_policy(session))
		return false;
	if (session->granted) {
		event = session_event(session, AUDIT_KIND_CONNECT, AUDIT_VERDICT_ALLOWED);
		proxy_log(&event);
	}
	return true;
}

enum policy_stream session_stream(const struct session *session)
{
	const struct policy_connection *policy = &session->policy;

	if (!session->granted)
		return STREAM_OPAQUE;
	if (session->route)
		return STREAM_SNIFF;
	/* An attached process was never given the CA. */
	if (policy->stream == STREAM_SNIFF && session->attached && !policy->restricted &&
	    !session->decrypted && !session->tenant->policy.decrypt_attached)
		return STREAM_TLS_SKIP;
	return policy->stream;
}

bool session_may_relay(const struct session *session)
{
	return session->judged && !session->route &&
	       (session->observed || session_stream(session) != STREAM_SNIFF ||
		!(session->policy.inspected || session->policy.restricted));
}

static const struct policy_connection *upstream_policy(const struct session *session)
{
	return session->route ? &session->backend : &session->policy;
}

static bool may_reach(const struct session *session, const struct peer *peer)
{
	enum address_class class = address_classify(&peer->address);

	/* The proxy must not lend an observed process a way to this host's own services. */
	if (!session->granted)
		return session->judged &&
		       (!peer->known || class == ADDRESS_PUBLIC || class == ADDRESS_INTERNAL);
	if (!peer->known)
		return !session_is_held_to_ranges(session);
	if (session->by_address && !session->route)
		return IN6_ARE_ADDR_EQUAL(&peer->address, &session->dialled);
	if (upstream_policy(session)->loopback)
		return class == ADDRESS_LOOPBACK;
	return evaluate_address(upstream_policy(session), &peer->address);
}

bool session_leads_to_loopback(const struct session *session)
{
	const char *host = session->route ? session->route->destination.host : session->host;
	struct in6_addr literal;

	return session->granted && upstream_policy(session)->loopback &&
	       address_parse(host, &literal) != 0;
}

bool session_is_held_to_ranges(const struct session *session)
{
	/* Endpoints that share a host and port have the same ranges. */
	return session->granted && upstream_policy(session)->first->reach == REACH_RANGES;
}

bool session_may_reach(struct session *session, const struct peer *peer)
{
	if (session->has_peer && session->peer.known == peer->known &&
	    IN6_ARE_ADDR_EQUAL(&session->peer.address, &peer->address))
		return true;
	if (!may_reach(session, peer))
		return false;
	session->peer = *peer;
	session->has_peer = true;
	return true;
}

static void cut(struct session *session)
{
	session->wire->ops->failed(session->wire, "the policy changed");
}

static bool relay_may_stay(struct session *session)
{
	if (session_may_relay(session) && session_may_reach(session, &session->peer))
		return true;
	session_log(session, AUDIT_VERDICT_DENIED, 0,
		    "the new policy inspects this connection, or refuses its address");
	return false;
}

void session_recheck(struct session *session)
{
	uint32_t old_middlewares = session->policy.middlewares;
	struct exchange *exchange, *next;

	if (session->tenant->policy.quarantined) {
		session->route = NULL;
		cut(session);
		return;
	}
	if (!session->judged) {
		/* A refusal may have left it, and it lies in the old image. */
		session->rule = NULL;
		return;
	}
	if (!apply_policy(session) || (session->relayed && !relay_may_stay(session))) {
		cut(session);
		return;
	}
	DL_FOREACH_SAFE(session->exchanges, exchange, next)
		judge_again(exchange, old_middlewares);
}

static struct session *session_new(struct tenant *tenant, const struct osbpf_flow *flow)
{
	const struct osbpf_chain *chain = &flow->chain;
	const char *binary = process_binary(chain);
	struct session *session =
		must(calloc(1, sizeof(*session) + chain->length + strlen(binary) + 1));
	char *paths = session->paths;

	session->ancestors = audit_bytes(paths, process_paths(chain, OSBPF_CHAIN_REAL, paths));
	paths += session->ancestors.size;
	session->invoked = audit_bytes(paths, process_paths(chain, OSBPF_CHAIN_INVOKED, paths));
	session->binary = memcpy(paths + session->invoked.size, binary, strlen(binary) + 1);
	session->pid = flow->origin.pid;
	session->attached = flow->origin.flags & OSBPF_BINDING_ATTACHED;
	session->decrypted = flow->origin.flags & OSBPF_BINDING_DECRYPT;
	session->observed = flow->origin.flags & OSBPF_BINDING_AUDIT;

	memcpy(&session->dialled, &flow->origin.dialled.address, sizeof(session->dialled));
	session->dialled_by_name = flow->host[0];
	if (session->dialled_by_name)
		memcpy(session->host, flow->host, strnlen(flow->host, HOST_NAME_LENGTH_MAX));
	else
		address_text(&session->dialled, session->host);
	session->destination.host = session->host;
	session->destination.port = (uint16_t)flow->origin.dialled.port;
	session->tenant = tenant_ref(tenant);
	DL_APPEND(tenant->sessions, session);
	return session_ref(session);
}

void session_start(struct tenant *tenant, int fd, const struct osbpf_flow *flow)
{
	struct session *session;
	const char *obstacle = NULL;

	tenant_follow_marks(tenant);
	session = session_new(tenant, flow);
	if (!tenant_may_add_socket(tenant))
		obstacle = "the sandbox has too many connections";
	else if (tenant->policy.quarantined)
		obstacle = "the sandbox is in quarantine";
	else if (flow->chain.incomplete && !session->observed)
		obstacle = "the process's ancestry is not fully known";

	session->wire = wire_new(tenant, fd, NULL, NULL);
	if (obstacle)
		session_log(session, AUDIT_VERDICT_DENIED, 0, "%s", obstacle);
	if (obstacle || (session->dialled_by_name && !session_judge(session, flow->host))) {
		wire_reset(session->wire);
		session_close(session);
		return;
	}
	opening_start(session);
}

void session_close(struct session *session)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot know that it is listed. */
	DL_DELETE(session->tenant->sessions, session);
	session->wire = NULL;
	pool_leave(session);
	session_unref(session);
}

struct session *session_ref(struct session *session)
{
	session->references++;
	return session;
}

void session_unref(struct session *session)
{
	if (--session->references)
		return;
	tenant_unref(session->tenant);
	loop_free_later(session);
}
