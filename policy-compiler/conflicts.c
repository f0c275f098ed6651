// SPDX-License-Identifier: Apache-2.0
/* Endpoints that can meet on one host and port must agree on how that connection is handled. */
#include "policy-compiler/conflicts.h"

#include "policy-compiler/builder.h"

/* Pairs of endpoints compared in all, before the policy is refused as too tangled. */
#define COMPARISONS_MAX (32U << 20)
/* What one test of two selectors counts as. */
#define INTERSECTION_COST 512U

/* The endpoints of one host and port. */
struct group {
	uint32_t host, port;
	uint32_t first;
	struct span inspected; /* of `distinct` */
	bool uniform;	       /* its inspected endpoints agree, whatever they select */
};

struct checker {
	struct builder *builder;
	VECTOR(struct group) groups;
	VECTOR(struct span) groups_of_host;
	word_vector distinct; /* inspected endpoints, less neighbours that repeat one another */
	size_t comparisons;
};

static void checker_clear_at_scope_end(struct checker *checker)
{
	free(checker->groups.items);
	free(checker->groups_of_host.items);
	free(checker->distinct.items);
}

static bool same_ranges(const struct builder *builder, struct span a, struct span b)
{
	return a.count == b.count &&
	       (!a.count || memcmp(&builder->ranges.items[a.first], &builder->ranges.items[b.first],
				   a.count * sizeof(struct address_range)) == 0);
}

const char *endpoint_difference(const struct image_endpoint *a, const struct image_endpoint *b)
{
	if (a->protocol != b->protocol)
		return "`protocol`";
	if (a->audit != b->audit)
		return "`enforcement`";
	if (a->allow_encoded_slash != b->allow_encoded_slash)
		return "`allow_encoded_slash`";
	if (a->body_credential_rewrite != b->body_credential_rewrite ||
	    a->websocket_credential_rewrite != b->websocket_credential_rewrite ||
	    a->signing != b->signing || a->signing_service != b->signing_service ||
	    (a->signing_region && b->signing_region && a->signing_region != b->signing_region))
		return "credential settings";
	if (a->max_body_bytes != b->max_body_bytes)
		return "the body limit";
	if (a->mcp_revisions != b->mcp_revisions ||
	    a->mcp_strict_tool_names != b->mcp_strict_tool_names)
		return "the `mcp` options";
	return NULL;
}

static int report(const struct checker *checker, const struct image_endpoint *a,
		  const struct image_endpoint *b, uint32_t port, const char *difference)
{
	const struct builder *builder = checker->builder;
	struct position other = builder_position(builder, a->at);

	return diagnose(
		builder->diagnostics, builder_position(builder, b->at),
		"this endpoint and the one at %s:%u can both match %s:%u, but differ in %s; make them agree",
		other.file, other.line, b->host ? builder_string(builder, b->host) : "any host",
		port, difference);
}

static int check_connection(const struct checker *checker, const struct group *a_group,
			    const struct group *b_group, uint32_t b_id)
{
	const struct builder *builder = checker->builder;
	const struct image_endpoint *a = &builder->endpoints.items[a_group->first];
	const struct image_endpoint *b = &builder->endpoints.items[b_id];
	enum host_kind a_kind = builder->hosts.items[a_group->host].kind;
	enum host_kind b_kind = builder->hosts.items[b_group->host].kind;

	/* Open ranges add reach and nothing else, so they sit beside any endpoint. */
	if ((a_group != b_group || a_kind != HOST_ANY) &&
	    ((!a->host && !a_group->inspected.count) || (!b->host && !b_group->inspected.count)))
		return 0;
	if (a->tls_skip != b->tls_skip)
		return report(checker, a, b, a_group->port, "`tls`");
	if ((a->protocol == PROTOCOL_TCP) != (b->protocol == PROTOCOL_TCP))
		return report(checker, a, b, a_group->port, "being `tcp`");
	/* An address that was dialled is in the ranges of every endpoint that it matched. */
	if (a_kind != HOST_ADDRESS && b_kind != HOST_ADDRESS &&
	    !same_ranges(builder, a->ranges, b->ranges))
		return report(checker, a, b, a_group->port, "`allowed_ips`");
	return 0;
}

/* The most specific endpoint says how a request is read, so a proposal could blind deny rules. */
static const char *overrules(const struct builder *builder, const struct image_endpoint *proposed,
			     const struct image_endpoint *other)
{
	if (builder->given[proposed->at.source].kind != SOURCE_PROPOSAL ||
	    proposed->specificity <= other->specificity)
		return NULL;
	if (other->protocol != PROTOCOL_REST)
		return endpoint_difference(proposed, other);
	return proposed->allow_encoded_slash && !other->allow_encoded_slash
		       ? "`allow_encoded_slash`"
		       : NULL;
}

static int check_selection(struct checker *checker, uint32_t a_id, uint32_t b_id, uint32_t port)
{
	struct builder *builder = checker->builder;
	const struct image_endpoint *a = &builder->endpoints.items[a_id];
	const struct image_endpoint *b = &builder->endpoints.items[b_id];
	const char *difference =
		a->specificity == b->specificity ? endpoint_difference(a, b) : overrules(builder, a, b) ?: overrules(builder, b, a);

	checker->comparisons += difference ? INTERSECTION_COST : 1;
	if (checker->comparisons > COMPARISONS_MAX)
		return diagnose(
			builder->diagnostics, builder_position(builder, b->at),
			"too many endpoints share this host and port with different settings");
	if (difference && (!a->selector || !b->selector ||
			   automata_intersect(builder->request_table.cells.items, a->selects,
					      b->selects, AUTOMATON_DEAD)))
		return report(checker, a, b, port, difference);
	return 0;
}

static int check_requests(struct checker *checker, const struct group *a, const struct group *b)
{
	const struct image_endpoint *endpoints = checker->builder->endpoints.items;
	const uint32_t *distinct = checker->distinct.items;

	if (!a->inspected.count || !b->inspected.count ||
	    (a->uniform && b->uniform &&
	     !endpoint_difference(&endpoints[distinct[a->inspected.first]],
				  &endpoints[distinct[b->inspected.first]])))
		return 0;
	SPAN_FOREACH(left, distinct, a->inspected)
		SPAN_FOREACH(right, distinct, b->inspected)
			if ((a != b || left < right) &&
			    check_selection(checker, *left, *right, a->port))
				return -EINVAL;
	return 0;
}

static void add_to_group(struct checker *checker, struct group *group, uint32_t id)
{
	const struct image_endpoint *endpoints = checker->builder->endpoints.items;

	if (!endpoints[id].inspected)
		return;
	if (group->inspected.count) {
		const struct image_endpoint *last =
			&endpoints[checker->distinct.items[checker->distinct.count - 1]];

		if (endpoint_difference(last, &endpoints[id]))
			group->uniform = false;
		else if (last->selector == endpoints[id].selector)
			return;
	}
	vector_push(&checker->distinct, id);
	group->inspected.count++;
}

/* Makes the groups, and checks each within itself. */
static void group_sites(struct checker *checker)
{
	const struct builder *builder = checker->builder;
	const struct site *sites = builder->sites.items;

	vector_reserve(&checker->groups_of_host, builder->hosts.count);
	while (checker->groups_of_host.count < builder->hosts.count)
		vector_push(&checker->groups_of_host, (struct span){ 0 });
	for (uint32_t i = 0; i < builder->sites.count;) {
		struct group group = { sites[i].host,
				       sites[i].port,
				       sites[i].endpoint,
				       { checker->distinct.count, 0 },
				       true };
		struct span *of_host = &checker->groups_of_host.items[group.host];
		uint32_t first = i;

		for (; i < builder->sites.count && sites[i].host == group.host &&
		       sites[i].port == group.port;
		     i++)
			add_to_group(checker, &group, sites[i].endpoint);
		for (uint32_t j = first + 1; j < i; j++)
			if (check_connection(checker, &group, &group, sites[j].endpoint))
				break;
		check_requests(checker, &group, &group);
		if (!of_host->count++)
			of_host->first = checker->groups.count;
		vector_push(&checker->groups, group);
	}
}

static int compare_ports(const void *a, const void *b)
{
	return COMPARE(((const struct group *)a)->port, ((const struct group *)b)->port);
}

static void check_hosts(struct checker *checker, uint32_t a_host, uint32_t b_host)
{
	struct span few = checker->groups_of_host.items[a_host];
	struct span many = checker->groups_of_host.items[b_host];

	if (few.count > many.count)
		few = MOVE_LEAVING(many, few);
	SPAN_FOREACH(a, checker->groups.items, few) {
		const struct group *b = bsearch(a, &checker->groups.items[many.first], many.count,
						sizeof(*a), compare_ports);

		if (b &&
		    (check_connection(checker, a, b, b->first) || check_requests(checker, a, b)))
			return;
	}
}

void check_conflicts(struct builder *builder)
{
	AUTO(checker_clear) struct checker checker = { .builder = builder };
	AUTO(interner_clear) struct interner checked = { 0 };

	group_sites(&checker);
	VECTOR_FOREACH(set, &builder->host_sets) {
		SPAN_FOREACH(a, builder->words.items, builder->sets.items[*set]) {
			SPAN_FOREACH(b, builder->words.items, builder->sets.items[*set]) {
				uint32_t pair[] = { *a, *b }, id;

				if (a < b && intern_new(&checked, pair, sizeof(pair), &id))
					check_hosts(&checker, *a, *b);
			}
		}
	}
}
