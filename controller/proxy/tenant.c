/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/tenant.h"

#include "controller/proxy/keyring.h"
#include "controller/proxy/leg.h"
#include "controller/proxy/log.h"
#include "controller/proxy/pool.h"
#include "controller/proxy/session.h"
#include "loader/flow.h"

#include <malloc.h>
#include <utlist.h>

#define TRIM_DELAY SECONDS(1)

static struct tenant *tenants;
static long free_sockets;
static struct event trim_timer;
static const struct osbpf_sandbox *rows;

/* free() gives back only the top of the heap, and scattered spares would hold its pages. */
static void trim_heap(evutil_socket_t fd UNUSED, short what UNUSED, void *context UNUSED)
{
	exchanges_drop_spares();
	buffers_drop_spares();
	malloc_trim(0);
}

void tenants_init(unsigned int socket_budget, const struct osbpf_sandbox *kernel_rows)
{
	evtimer_assign(&trim_timer, loop_events, trim_heap, NULL);
	rows = kernel_rows;
	free_sockets = socket_budget;
}

struct tenant *tenant_find(uint32_t id)
{
	struct tenant *tenant;

	HASH_FIND(hh, tenants, &id, sizeof(id), tenant);
	return tenant;
}

static void recheck(struct tenant *tenant)
{
	struct session *session, *next;

	DL_FOREACH_SAFE(tenant->sessions, session, next)
		session_recheck(session);
	pool_drop_unused(tenant);
}

static bool has_flow_rules(const struct tenant *tenant)
{
	return tenant->policy.image && tenant->policy.image->flow_count;
}

static uint32_t current_marks(const struct tenant *tenant)
{
	return has_flow_rules(tenant) ? flow_marks(rows, tenant->id) : 0;
}

void tenant_follow_marks(struct tenant *tenant)
{
	uint32_t marks = current_marks(tenant);

	if (marks == tenant->marks)
		return;
	tenant->marks = marks;
	recheck(tenant);
}

bool tenant_may_splice(const struct tenant *tenant)
{
	return !has_flow_rules(tenant);
}

static void replace_policy(struct tenant *tenant, const struct tenant_policy *policy)
{
	struct tenant_policy old = tenant->policy;

	tenant->policy = *policy;
	tenant->marks = current_marks(tenant);
	recheck(tenant);
	image_unref(old.image);
	keyring_unref(old.keyring);
}

void tenant_set(uint32_t id, const struct tenant_policy *policy)
{
	struct tenant *tenant = tenant_find(id);

	if (!tenant) {
		tenant = tenant_ref(NEW(struct tenant));
		tenant->id = id;
		HASH_ADD(hh, tenants, id, sizeof(id), tenant);
	}
	replace_policy(tenant, policy);
}

void tenant_remove(uint32_t id)
{
	struct tenant *tenant = tenant_find(id);

	if (!tenant)
		return;
	HASH_DEL(tenants, tenant);
	replace_policy(tenant, &(struct tenant_policy){ .quarantined = true });
	tenant_unref(tenant);
	timer_start(&trim_timer, TRIM_DELAY);
}

struct tenant *tenant_ref(struct tenant *tenant)
{
	tenant->references++;
	return tenant;
}

void tenant_unref(struct tenant *tenant)
{
	if (--tenant->references)
		return;
	free(tenant->mcp_sessions);
	free(tenant);
}

bool tenant_may_buffer(const struct tenant *tenant)
{
	if (tenant->buffered_size < SANDBOX_BUFFERED_SIZE_MAX)
		return true;
	proxy_log(&(struct audit_event){
		.sandbox = tenant->id,
		.kind = AUDIT_KIND_CONNECT,
		.verdict = AUDIT_VERDICT_FAILED,
		.reason =
			audit_string("reset: the sandbox has too much data waiting to be read") });
	return false;
}

bool tenant_may_add_socket(const struct tenant *tenant)
{
	return tenant->sockets < MIN(SANDBOX_SOCKETS_MAX, SANDBOX_SOCKET_SHARE * free_sockets);
}

void tenant_add_socket(struct tenant *tenant)
{
	tenant_ref(tenant)->sockets++;
	free_sockets--;
}

void tenant_drop_socket(struct tenant *tenant)
{
	tenant->sockets--;
	free_sockets++;
	tenant_unref(tenant);
}
