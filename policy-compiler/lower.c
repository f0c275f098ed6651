// SPDX-License-Identifier: Apache-2.0
/* From endpoints to the tables that decisions read: hosts, prefixes, grants and request indexes. */
#include "policy-compiler/builder.h"

#define GRANTS_MAX (1U << 20)
#define HOST_SPARE_STATES 65536
#define INDEX_SPARE_STATES 2048

/* A range of a host, or a hole in wider ones if `host` is IMAGE_NONE. */
struct claim {
	struct address_range range;
	uint32_t host;
};

typedef VECTOR(struct claim) claim_vector;

static struct position position_of_host(const struct builder *builder, uint32_t host)
{
	struct span endpoints = builder->hosts.items[host].endpoints;

	if (!endpoints.count)
		return (struct position){ 0 };
	return builder_position(builder,
				builder->endpoints.items[builder->words.items[endpoints.first]].at);
}

static int compare_sites(const void *a, const void *b)
{
	const struct site *left = a, *right = b;

	return COMPARE(left->host, right->host) ?: COMPARE(left->port, right->port) ?:
						   COMPARE(left->endpoint, right->endpoint);
}

static int collect_sites(struct builder *builder)
{
	uint64_t grants = 0;

	for (uint32_t id = 0; id < builder->endpoints.count; id++) {
		const struct image_endpoint *endpoint = &builder->endpoints.items[id];

		grants += (uint64_t)endpoint->hosts.count * endpoint->ports.count *
			  MAX(builder->rules.items[endpoint->rule].binaries.count, 1);
		if (grants > GRANTS_MAX)
			return diagnose(
				builder->diagnostics, builder_position(builder, endpoint->at),
				"hosts, ports and binaries multiply out to over %u combinations",
				GRANTS_MAX);
		/* It grants nothing, so its names must not even be looked up. */
		if (!builder->rules.items[endpoint->rule].binaries.count && !endpoint->provider)
			continue;
		SPAN_FOREACH(host, builder->words.items, endpoint->hosts)
			SPAN_FOREACH(port, builder->words.items, endpoint->ports)
				vector_push(&builder->sites, (struct site){ *host, *port, id });
	}
	vector_sort(&builder->sites, compare_sites);
	return 0;
}

static bool is_bound(const struct image_endpoint *endpoint)
{
	return endpoint->provider;
}

static bool is_direct(const struct image_endpoint *endpoint)
{
	return endpoint->route == ROUTE_DIRECT && endpoint->host;
}

static struct span pick_endpoints(struct builder *builder, struct span from,
				  bool (*wanted)(const struct image_endpoint *endpoint))
{
	uint32_t first = builder->words.count;

	for (uint32_t i = from.first; i < from.first + from.count; i++)
		if (wanted(&builder->endpoints.items[builder->words.items[i]]))
			vector_push(&builder->words, builder->words.items[i]);
	return SPAN_SINCE(&builder->words, first);
}

static void list_endpoints(struct builder *builder)
{
	for (uint32_t i = 0; i < builder->sites.count;) {
		uint32_t id = builder->sites.items[i].host, first = builder->words.count;
		struct image_host *host = &builder->hosts.items[id];

		for (; i < builder->sites.count && builder->sites.items[i].host == id; i++)
			vector_push(&builder->words, builder->sites.items[i].endpoint);
		host->endpoints = builder_sorted_words(builder, first);
		host->bound = pick_endpoints(builder, host->endpoints, is_bound);
		host->direct = pick_endpoints(builder, host->endpoints, is_direct);
	}
}

static uint32_t accept_hosts(void *context, const uint32_t *ids, uint32_t count)
{
	struct builder *builder = context;
	uint32_t set = builder_set(builder, ids, count);

	if (count > HOST_MATCHES_MAX)
		(void)diagnose(
			builder->diagnostics, position_of_host(builder, ids[count - 1]),
			"one name or address would match more than %d hosts, this one included",
			HOST_MATCHES_MAX);
	else if (count > 1)
		vector_push(&builder->host_sets, set);
	return set;
}

static void add_claim(claim_vector *claims, const char *text, uint32_t host)
{
	struct claim claim = { .host = host };

	if (address_range_parse(text, &claim.range) == 0)
		vector_push(claims, claim);
}

/* Holes sort first on a range, so that a loopback literal can fill one. */
static int compare_claims(const void *a, const void *b)
{
	const struct claim *left = a, *right = b;

	return address_range_compare(&left->range, &right->range)
		       ?: COMPARE(left->host + 1, right->host + 1);
}

static void add_prefix(struct builder *builder, const struct claim *claim)
{
	struct image_prefix prefix = { .range = claim->range,
				       .parent = builder->prefixes.count - 1 };
	struct image_prefix *prefixes = builder->prefixes.items;
	uint32_t ids[HOST_MATCHES_MAX + 1], count = 0, set;

	while (prefix.parent != IMAGE_NONE &&
	       !address_range_covers(&prefixes[prefix.parent].range, &claim->range))
		prefix.parent = prefixes[prefix.parent].parent;
	if (claim->host == IMAGE_NONE && prefix.parent == IMAGE_NONE)
		return;
	if (claim->host != IMAGE_NONE) {
		if (prefix.parent != IMAGE_NONE) {
			count = MIN(prefixes[prefix.parent].hosts.count, HOST_MATCHES_MAX);
			memcpy(ids, &builder->words.items[prefixes[prefix.parent].hosts.first],
			       count * sizeof(*ids));
		}
		ids[count++] = claim->host;
		set = accept_hosts(builder, ids, words_sort_unique(ids, count));
		prefix.hosts = builder->sets.items[set];
	}
	if (prefix.parent != IMAGE_NONE &&
	    prefixes[prefix.parent].range.prefix_length == claim->range.prefix_length)
		prefixes[prefix.parent].hosts = prefix.hosts;
	else
		vector_push(&builder->prefixes, prefix);
}

static void lower_prefixes(struct builder *builder, claim_vector *claims)
{
	struct address_range every_ipv4;

	address_range_parse("0.0.0.0/0", &every_ipv4);
	for (size_t i = 0; i < address_block_count; i++)
		if (address_blocks[i].class >= ADDRESS_LOOPBACK)
			vector_push(claims, (struct claim){ address_blocks[i].range, IMAGE_NONE });
	/* IPv4 is held inside IPv6, but ::/0 does not mean it. */
	vector_push(claims, (struct claim){ every_ipv4, IMAGE_NONE });
	vector_sort(claims, compare_claims);
	VECTOR_FOREACH(claim, claims)
		add_prefix(builder, claim);
}

/* A power of two that leaves a hash table more than half empty. */
static uint32_t slots_for(uint32_t count)
{
	uint32_t slots = 1;

	while (slots <= 2 * count)
		slots *= 2;
	return slots;
}

static void put_in_slot(uint32_t *slots, uint32_t slot_count, uint32_t hash, uint32_t index)
{
	while (slots[hash & (slot_count - 1)])
		hash++;
	slots[hash & (slot_count - 1)] = index + 1;
}

static void hash_names(struct builder *builder, const glob_vector *names)
{
	const struct automaton_cell *cells = builder->host_table.cells.items;

	for (uint32_t left = slots_for(names->count); left--;)
		vector_push(&builder->name_slots, 0);
	VECTOR_FOREACH(name, names) {
		size_t length = strlen(name->pattern);
		uint32_t state = automaton_run(cells, AUTOMATON_START, name->pattern, length);

		if (name->dialect != GLOB_LITERAL)
			continue;
		builder->hosts.items[name->id].matches =
			builder->sets.items[automaton_accept(&cells[state])];
		put_in_slot(builder->name_slots.items, builder->name_slots.count,
			    hash_bytes(name->pattern, length), name->id);
	}
}

void lower_hosts(struct builder *builder)
{
	const struct glob_acceptor acceptor = { accept_hosts, builder, HOST_SPARE_STATES };
	AUTO(free) claim_vector claims = { 0 };
	AUTO(free) glob_vector names = { 0 };
	struct position at = { 0 };
	uint32_t start;

	if (collect_sites(builder))
		return;
	list_endpoints(builder);
	for (uint32_t id = 0; id < builder->hosts.count; id++) {
		const struct image_host *host = &builder->hosts.items[id];
		const char *pattern = builder_string(builder, host->pattern);
		bool is_glob = host->kind == HOST_WILDCARD || host->kind == HOST_ANY;

		if (!host->endpoints.count)
			continue;
		if (is_glob)
			at = position_of_host(builder, id);
		if (host->kind == HOST_ADDRESS)
			add_claim(&claims, pattern, id);
		else
			vector_push(&names, (struct glob){
						    .pattern = pattern,
						    .dialect = is_glob ? GLOB_DOTTED : GLOB_LITERAL,
						    .id = id,
					    });
		if (streq(pattern, "localhost")) {
			add_claim(&claims, "127.0.0.1", id);
			add_claim(&claims, "::1", id);
		}
	}
	if (builder_glob_error(builder,
			       glob_compile(builder->globs, names.items, names.count, &acceptor,
					    &builder->host_table, &start),
			       at, "the host patterns"))
		return;
	hash_names(builder, &names);
	lower_prefixes(builder, &claims);
}

static int compare_grants(const void *a, const void *b)
{
	const struct image_grant *left = a, *right = b;

	return COMPARE(left->binary, right->binary) ?: COMPARE(left->endpoint, right->endpoint);
}

static void add_grants(struct builder *builder, const struct site *site)
{
	const struct image_endpoint *endpoint = &builder->endpoints.items[site->endpoint];
	struct image_grant grant = {
		.host = site->host,
		.port = (uint16_t)site->port,
		/* Only the proxy can tell whether an arbitrary name leads into the ranges. */
		.route = builder->hosts.items[site->host].kind == HOST_ANY ? ROUTE_PROXY
									   : endpoint->route,
		.restricts = endpoint->restricts,
		.endpoint = site->endpoint,
		.inspected = endpoint->inspected ? site->endpoint : IMAGE_NONE,
		.catch_all =
			endpoint->inspected && !endpoint->selector ? site->endpoint : IMAGE_NONE,
		.widest = site->endpoint,
		.closed_by = builder->rules.items[endpoint->rule].closed_by,
		.closed_by_all = builder->rules.items[endpoint->rule].closed_by,
	};

	SPAN_FOREACH(binary, builder->words.items, builder->rules.items[endpoint->rule].binaries) {
		grant.binary = *binary;
		vector_push(&builder->grants, grant);
	}
}

/* Leaves one grant a binary among those from `first` on, which share a host and port. */
static void merge_grants(struct builder *builder, uint32_t first)
{
	const struct image_endpoint *endpoints = builder->endpoints.items;
	struct image_grant *kept;

	if (builder->grants.count - first < 2)
		return;
	kept = &builder->grants.items[first];
	qsort(kept, builder->grants.count - first, sizeof(*kept), compare_grants);
	for (uint32_t i = first + 1; i < builder->grants.count; i++) {
		const struct image_grant *grant = &builder->grants.items[i];

		if (grant->binary != kept->binary) {
			*++kept = *grant;
			continue;
		}
		if (grant->route == ROUTE_PROXY)
			kept->route = ROUTE_PROXY;
		kept->restricts |= grant->restricts;
		kept->closed_by_all &= grant->closed_by;
		if (__builtin_popcount(grant->closed_by) < __builtin_popcount(kept->closed_by))
			kept->closed_by = grant->closed_by;
		kept->inspected = MIN(kept->inspected, grant->inspected);
		kept->catch_all = MIN(kept->catch_all, grant->catch_all);
		if (endpoints[grant->widest].reach > endpoints[kept->widest].reach)
			kept->widest = grant->widest;
	}
	builder->grants.count = (uint32_t)(kept - builder->grants.items) + 1;
}

void lower_grants(struct builder *builder)
{
	uint32_t first = 0;

	VECTOR_FOREACH(site, &builder->sites) {
		add_grants(builder, site);
		if (site + 1 == builder->sites.items + builder->sites.count ||
		    site[1].host != site->host || site[1].port != site->port) {
			merge_grants(builder, first);
			first = builder->grants.count;
		}
	}

	for (uint32_t left = slots_for(builder->grants.count); left--;)
		vector_push(&builder->grant_slots, 0);
	for (uint32_t i = 0; i < builder->grants.count; i++) {
		const struct image_grant *grant = &builder->grants.items[i];

		put_in_slot(builder->grant_slots.items, builder->grant_slots.count,
			    image_grant_hash(grant->host, grant->port, grant->binary), i);
	}
}

static struct glob index_entry(enum index_key key, const char *pattern, enum glob_dialect dialect,
			       uint32_t id)
{
	static const char prefixes[][2] = {
		[INDEX_SELECTOR] = { INDEX_SELECTOR },
		[INDEX_PATH] = { INDEX_PATH },
		[INDEX_OPERATION_NAME] = { INDEX_OPERATION_NAME },
		[INDEX_FIELD] = { INDEX_FIELD },
		[INDEX_RPC_METHOD] = { INDEX_RPC_METHOD },
		[INDEX_TOOL] = { INDEX_TOOL },
	};

	return (struct glob){ prefixes[key], pattern, dialect, GLOB_AS_WRITTEN, id };
}

/* Files a matcher under whichever of its tests is likely to set it apart. */
static void index_matcher(const struct builder *builder, uint32_t id, glob_vector *globs)
{
	const struct image_matcher *matcher = &builder->matchers.items[id];
	bool is_graphql = matcher->kind == MATCHER_GRAPHQL;
	struct span patterns = is_graphql ? matcher->fields.patterns : matcher->names.patterns;
	enum index_key key = is_graphql ? INDEX_FIELD : INDEX_TOOL;
	enum glob_dialect dialect = GLOB_DOTTED;

	if (matcher->kind == MATCHER_HTTP) {
		struct glob path = index_entry(INDEX_PATH, builder_string(builder, matcher->path),
					       GLOB_PATH, id);

		path.ending = matcher->denies ? GLOB_OR_SLASH : GLOB_AS_WRITTEN;
		vector_push(globs, path);
		return;
	}
	if (!patterns.count) {
		patterns = is_graphql ? matcher->names.patterns : matcher->methods;
		key = is_graphql ? INDEX_OPERATION_NAME : INDEX_RPC_METHOD;
		dialect = is_graphql ? GLOB_DOTTED : GLOB_PATH;
	}
	if (!patterns.count)
		vector_push(globs, index_entry(key, "**", dialect, id));
	SPAN_FOREACH(pattern, builder->words.items, patterns)
		vector_push(globs,
			    index_entry(key, builder_string(builder, *pattern), dialect, id));
}

static void index_endpoint(const struct builder *builder, uint32_t id, glob_vector *globs)
{
	const struct image_endpoint *endpoint = &builder->endpoints.items[id];
	struct glob selector =
		index_entry(INDEX_SELECTOR, builder_string(builder, endpoint->selector),
			    GLOB_SELECTOR, id << 1);

	if (!endpoint->inspected)
		return;
	for (uint32_t i = 0; i < endpoint->matchers.count; i++)
		index_matcher(builder, endpoint->matchers.first + i, globs);
	if (endpoint->selector)
		vector_push(globs, selector);
	if (endpoint->selector && endpoint->protocol != PROTOCOL_REST) {
		selector.ending = GLOB_THEN_SLASH;
		selector.id |= SELECTED_BUT_FOR_SLASH;
		vector_push(globs, selector);
	}
}

/* Stars in different patterns can multiply each other's states; apart, they only add up. */
static int compile_parts(struct builder *builder, const struct glob *globs, size_t count,
			 word_vector *starts)
{
	const struct glob_acceptor acceptor = { builder_set, builder, INDEX_SPARE_STATES };
	uint32_t start;
	int err = glob_compile(builder->globs, globs, count, &acceptor, &builder->request_table,
			       &start);

	if (!err)
		vector_push(starts, start);
	if (err != -E2BIG || count < 2)
		return err;
	return compile_parts(builder, globs, count / 2, starts)
		       ?: compile_parts(builder, globs + count / 2, count - count / 2, starts);
}

void lower_indexes(struct builder *builder)
{
	AUTO(free) glob_vector globs = { 0 };
	AUTO(free) word_vector starts = { 0 };

	for (uint32_t id = 0; id < builder->hosts.count; id++) {
		struct image_host *host = &builder->hosts.items[id];

		globs.count = starts.count = 0;
		SPAN_FOREACH(endpoint, builder->words.items, host->endpoints)
			index_endpoint(builder, *endpoint, &globs);
		if (globs.count &&
		    builder_glob_error(builder,
				       compile_parts(builder, globs.items, globs.count, &starts),
				       position_of_host(builder, id), "this host's request rules"))
			return;
		host->index = (struct span){ builder->words.count, starts.count };
		VECTOR_FOREACH(start, &starts)
			vector_push(&builder->words, *start);
	}
}
