/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/pool.h"

#include "controller/proxy/dial.h"
#include "controller/proxy/http1.h"
#include "controller/proxy/http2.h"

#include <utlist.h>

#define SWEEP_INTERVAL SECONDS(10)
/*
 * An upstream may close an idle connection just as a request sets out, and only an idempotent one
 * can then be sent again. A client that has just connected does not expect that risk.
 */
#define FRESH_IDLE_MAX SECONDS(1)

enum dialect {
	DIALECT_HTTP1,	    /* Plain HTTP, and upgrades. */
	DIALECT_HTTP2,	    /* Without TLS, because the client knew that it would be understood. */
	DIALECT_NEGOTIATED, /* By ALPN. */
};

/* Hashed up to the end of the host. */
struct origin_key {
	uint16_t port;
	uint8_t dialect;
	bool tls;
	bool rerouted;
	char host[HOST_NAME_LENGTH_MAX + 1];
};

/* A place that a tenant's requests go to. */
struct origin {
	struct origin_key key;
	struct tenant *tenant;
	/* Idle HTTP/1.1 connections, latest first, and all HTTP/2 ones. */
	struct upstream *available;
	/* While one connection may serve them all, exchanges wait for it and do not dial. */
	struct exchange *waiting;
	unsigned int dials;
	bool dials_in_parallel;
	bool avoids_http2;
	SSL_SESSION *resumable;
	unsigned int users;	  /* Sessions and exchanges. */
	unsigned int connections; /* Available or not. */
	struct task dispatch;
	struct event sweep;
	UT_hash_handle hh;
};

static void close_idle(struct origin *origin, uint64_t idle_before)
{
	struct upstream *upstream, *next;

	DL_FOREACH_SAFE(origin->available, upstream, next)
		if (upstream->idle_since && upstream->idle_since < idle_before)
			upstream->ops->close(upstream);
}

static void free_if_unused(struct origin *origin)
{
	if (origin->users || origin->connections)
		return;
	HASH_DEL(origin->tenant->origins, origin);
	tenant_unref(origin->tenant);
	event_del(&origin->sweep);
	task_cancel(&origin->dispatch);
	SSL_SESSION_free(origin->resumable);
	free(origin);
}

static void sweep(UNUSED int fd, UNUSED short events, void *context)
{
	struct origin *origin = context;

	close_idle(origin, loop_now() - MIN(loop_now(), IDLE_UPSTREAM_TIMEOUT));
	timer_start(&origin->sweep, SWEEP_INTERVAL);
	free_if_unused(origin);
}

void pool_drop_unused(struct tenant *tenant)
{
	struct origin *origin, *next;

	HASH_ITER(hh, tenant->origins, origin, next) {
		if (origin->users == 0)
			close_idle(origin, UINT64_MAX);
		free_if_unused(origin);
	}
}

static void stop_waiting(struct exchange *exchange)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot know that it is listed. */
	DL_DELETE2(exchange->origin->waiting, exchange, prev_waiting, next_waiting);
	exchange->prev_waiting = NULL;
}

static void dispatch(struct task *task)
{
	struct origin *origin = CONTAINER_OF(task, struct origin, dispatch);
	struct exchange *exchange;
	unsigned int count;

	/* Those that still have to wait join the end of the queue. */
	DL_COUNT2(origin->waiting, exchange, count, next_waiting);
	while (count-- && (exchange = origin->waiting)) {
		stop_waiting(exchange);
		pool_assign(exchange);
	}
}

static struct origin *origin_get(struct tenant *tenant, const struct exchange *exchange,
				 enum dialect dialect)
{
	const struct destination *destination = &exchange->destination;
	struct origin_key key = { destination->port, dialect, destination->tls, exchange->rerouted,
				  "" };
	size_t length = strnlen(destination->host, HOST_NAME_LENGTH_MAX);
	size_t key_size = offsetof(struct origin_key, host) + length;
	struct origin *origin;

	memcpy(key.host, destination->host, length);
	/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the key is all set. */
	HASH_FIND(hh, tenant->origins, &key, key_size, origin);
	if (origin)
		return origin;

	origin = NEW(struct origin);
	origin->key = key;
	origin->tenant = tenant_ref(tenant);
	origin->dials_in_parallel = dialect == DIALECT_HTTP1;
	origin->dispatch.run = dispatch;
	evtimer_assign(&origin->sweep, loop_events, sweep, origin);
	timer_start(&origin->sweep, SWEEP_INTERVAL);
	HASH_ADD(hh, tenant->origins, key, key_size, origin);
	return origin;
}

static enum dialect dialect_of(const struct exchange *exchange)
{
	if (exchange->outgoing->upgrade)
		return DIALECT_HTTP1;
	if (exchange->destination.tls)
		return DIALECT_NEGOTIATED;
	return exchange->http2_client && !exchange->rerouted ? DIALECT_HTTP2 : DIALECT_HTTP1;
}

static void join_origin(struct exchange *exchange)
{
	struct session *session = exchange->session;
	enum dialect dialect = dialect_of(exchange);
	struct origin *origin = session->origin;

	if (!origin || exchange->rerouted || origin->key.dialect != dialect)
		origin = origin_get(session->tenant, exchange, dialect);
	if (!session->origin && !exchange->rerouted) {
		session->origin = origin;
		origin->users++;
	}
	exchange->origin = origin;
	origin->users++;
}

void pool_leave(struct session *session)
{
	if (session->origin)
		MOVE(session->origin)->users--;
}

static void unlist(struct upstream *upstream)
{
	if (!upstream->prev)
		return;
	DL_DELETE(upstream->origin->available, upstream);
	upstream->prev = NULL;
}

static void clear_idle(struct upstream *upstream)
{
	if (MOVE_LEAVING(upstream->idle_since, 0))
		upstream->origin->tenant->idle_upstreams--;
}

static void use(struct upstream *upstream, struct exchange *exchange)
{
	clear_idle(upstream);
	if (!upstream->ops->has_room)
		unlist(upstream);
	exchange->peer = upstream->peer;
	exchange_attach_upstream(exchange, upstream->ops->open_leg(upstream, exchange));
}

static bool suits(struct upstream *upstream, struct exchange *exchange)
{
	if (!session_may_reach(exchange->session, &upstream->peer))
		return false;
	if (upstream->ops->has_room)
		return !upstream->origin->avoids_http2 && upstream->ops->has_room(upstream);

	/* One stale connection says that the others may be stale too. */
	if (exchange->attempts)
		return false;
	return exchange->session->requests > 1 || exchange_is_idempotent(exchange) ||
	       loop_now() - upstream->idle_since < FRESH_IDLE_MAX;
}

static void end_dial(struct exchange *exchange)
{
	exchange->dial = NULL;
	exchange->origin->dials--;
	task_schedule(&exchange->origin->dispatch);
}

static void on_dialled(void *context, const struct dial_result *result)
{
	struct exchange *exchange = context;
	struct origin *origin = exchange->origin;
	struct wire *wire = result->wire;
	struct upstream *upstream;
	bool http2;

	end_dial(exchange);
	origin->dials_in_parallel = true;
	if (!wire) {
		if (result->refusal)
			exchange_refuse(exchange, result->refusal);
		else
			exchange_fail(exchange, result->reason);
		return;
	}

	http2 = origin->key.tls ? tls_application(wire_tls(wire)) == APPLICATION_HTTP2
				: origin->key.dialect == DIALECT_HTTP2;
	upstream =
		http2 ? http2_upstream_new(wire) : http1_upstream_new(wire, result->forward_fields);
	upstream->origin = origin;
	upstream->wire = wire;
	upstream->peer = result->peer;
	origin->connections++;
	if (http2) {
		origin->dials_in_parallel = false;
		DL_PREPEND(origin->available, upstream);
	}
	use(upstream, exchange);
}

static void dial_for(struct exchange *exchange)
{
	struct origin *origin = exchange->origin;
	bool offers_http2 = origin->key.dialect != DIALECT_HTTP1 && !origin->avoids_http2;
	struct dial_plan plan = {
		.session = exchange->session,
		.destination = exchange->destination,
		.applications = APPLICATION_HTTP1 | (offers_http2 ? APPLICATION_HTTP2 : 0),
		.may_forward = !origin->key.tls && !offers_http2 && !exchange->outgoing->upgrade,
		.resume = origin->resumable,
	};

	origin->dials++;
	exchange->dial = dial_start(&plan, on_dialled, exchange);
}

void pool_assign(struct exchange *exchange)
{
	struct upstream *upstream;
	struct origin *origin;

	if (!exchange->origin)
		join_origin(exchange);
	origin = exchange->origin;

	DL_FOREACH(origin->available, upstream) {
		/* A company proxy's connection for whole URLs is no tunnel, and cannot be upgraded.
		 */
		if (!exchange->outgoing->upgrade && suits(upstream, exchange)) {
			use(upstream, exchange);
			return;
		}
	}
	if (origin->dials && !origin->dials_in_parallel)
		DL_APPEND2(origin->waiting, exchange, prev_waiting, next_waiting);
	else
		dial_for(exchange);
}

void pool_forget(struct exchange *exchange)
{
	if (exchange->dial) {
		dial_cancel(exchange->dial);
		end_dial(exchange);
	}
	if (exchange->prev_waiting)
		stop_waiting(exchange);
	if (exchange->origin)
		MOVE(exchange->origin)->users--;
}

void pool_set_idle(struct upstream *upstream)
{
	struct origin *origin = upstream->origin;

	if (origin->tenant->idle_upstreams >= SANDBOX_IDLE_UPSTREAMS_MAX ||
	    origin->tenant->policy.quarantined) {
		upstream->ops->close(upstream);
		return;
	}
	origin->tenant->idle_upstreams++;
	upstream->idle_since = loop_now();
	if (!upstream->prev)
		DL_PREPEND(origin->available, upstream);
}

void pool_remove(struct upstream *upstream)
{
	struct origin *origin = upstream->origin;
	SSL_SESSION *resumable = origin->key.tls ? tls_resumable(wire_tls(upstream->wire)) : NULL;

	if (resumable) {
		SSL_SESSION_free(origin->resumable);
		origin->resumable = resumable;
	}
	clear_idle(upstream);
	unlist(upstream);
	origin->connections--;
	/* An HTTP/2 connection outlasts its sandbox by the time it takes to cancel its streams. */
	if (origin->tenant->policy.quarantined)
		timer_start(&origin->sweep, 0);
}

void pool_avoid_http2(struct upstream *upstream)
{
	upstream->origin->avoids_http2 = true;
}
