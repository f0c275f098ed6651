// SPDX-License-Identifier: Apache-2.0
/* Connections: classes of names and addresses, of programs, and of chains of programs. */
#include "policy-compiler/conflicts.h"
#include "policy-compiler/prover.h"

/*
 * A longer chain shows nothing more. One program each can give the candidate its address, its
 * deciding endpoint, an open one behind that and its allow, and the boundary its deciding endpoint
 * and its deny.
 */
#define CHAIN_LENGTH_MAX 6

typedef VECTOR(struct address_range) point_vector;

struct chain {
	const char *paths[CHAIN_LENGTH_MAX];
	uint32_t length;
	struct policy_identity identities[SIDES];
};

typedef VECTOR(struct chain) chain_vector;

struct network {
	struct prover *prover;
	chain_vector programs;
	uint32_t unmatched_middlewares; /* of the boundary's, those that the candidate may lack */
	/* The destination at hand: a name, or else an address. */
	const char *name;
	struct in6_addr address;
	struct span hosts[SIDES];
	uint16_t port;
	point_vector resolutions;
};

static void network_clear_at_scope_end(struct network *network)
{
	free(network->programs.items);
	free(network->resolutions.items);
}

static void add_point(point_vector *points, struct in6_addr address)
{
	vector_push(points, (struct address_range){ address, ADDRESS_BITS });
}

/* Membership changes only at a range's first address and just past its last. */
static void add_edges(point_vector *points, const struct address_range *range)
{
	add_point(points, range->first);
	add_point(points, address_range_end(range));
}

static void start_points(point_vector *points)
{
	struct address_range range;

	points->count = 0;
	address_range_parse(ADDRESS_PUBLIC_SAMPLE, &range);
	add_point(points, range.first);
	for (size_t i = 0; i < address_block_count; i++)
		add_edges(points, &address_blocks[i].range);
	address_range_parse("0.0.0.0/0", &range);
	add_edges(points, &range);
}

static const char *format_point(struct prover *prover, const struct address_range *point)
{
	char text[ADDRESS_TEXT_MAX];

	return arena_format(prover->arena, "%s", address_range_format(point, text));
}

static void add_program(struct network *network, const char *path, bool follow_links)
{
	struct prover *prover = network->prover;
	struct chain program = { .paths = { path }, .length = 1 };

	SIDE_FOREACH(side) {
		struct policy_identity *identity = &program.identities[side];

		identity->marks = prover->history.marks[side];
		if (follow_links)
			identity_add_program(identity, prover->images[side], &prover->view, path);
		else
			policy_identity_add(identity, prover->images[side], path, PATH_REAL);
	}
	vector_push(&network->programs, program);
}

static bool list_programs(struct network *network)
{
	struct prover *prover = network->prover;
	AUTO(free) track_vector tracks = { 0 };
	AUTO(free) text_vector paths = { 0 };

	SIDE_FOREACH(side)
		vector_push(&tracks,
			    (struct track){ prover->images[side]->binary_cells, AUTOMATON_START });
	if (prover_explore_programs(prover, &tracks, &paths))
		return true;
	VECTOR_FOREACH(path, &paths)
		add_program(network, *path, true);
	/* Last, since `explain` cannot confirm what they show. */
	VECTOR_FOREACH(path, &paths)
		if (prover_path_nature(prover, *path) == NATURE_REPLACEABLE)
			add_program(network, *path, false);
	return false;
}

static void track_middleware(const struct image *image, const struct image_middleware *middleware,
			     track_vector *tracks)
{
	vector_push(tracks, (struct track){ image->request_cells, middleware->include });
	vector_push(tracks, (struct track){ image->request_cells, middleware->exclude });
}

static bool has_pattern(const struct image *image, struct span patterns, const char *wanted)
{
	SPAN_FOREACH(pattern, image->words, patterns)
		if (streq(image_text(image, *pattern), wanted))
			return true;
	return false;
}

/* Whether the candidate's middleware redacts all that the boundary's does, on all of its hosts. */
static bool stands_in(struct prover *prover, const struct image_middleware *ours,
		      const struct image_middleware *theirs)
{
	const struct image *candidate = prover->images[CANDIDATE],
			   *boundary = prover->images[BOUNDARY];
	AUTO(free) track_vector tracks = { 0 };
	AUTO(free) text_vector hosts = { 0 };

	if (ours->fail_open && !theirs->fail_open)
		return false;
	SPAN_FOREACH(pattern, boundary->words, theirs->patterns)
		if (!has_pattern(candidate, ours->patterns, image_text(boundary, *pattern)))
			return false;
	track_middleware(candidate, ours, &tracks);
	track_middleware(boundary, theirs, &tracks);
	if (!explore(&tracks, GRAMMAR_METHOD, &prover->steps, prover->arena, &hosts))
		return false;
	VECTOR_FOREACH(host, &hosts)
		if (image_accepts(boundary, theirs->include, *host) &&
		    !image_accepts(boundary, theirs->exclude, *host) &&
		    (!image_accepts(candidate, ours->include, *host) ||
		     image_accepts(candidate, ours->exclude, *host)))
			return false;
	return true;
}

static void match_middlewares(struct network *network)
{
	const struct image *candidate = network->prover->images[CANDIDATE];
	const struct image *boundary = network->prover->images[BOUNDARY];

	for (uint32_t i = 0; i < boundary->middleware_count; i++) {
		uint32_t j = 0;

		while (j < candidate->middleware_count &&
		       !stands_in(network->prover, &candidate->middlewares[j],
				  &boundary->middlewares[i]))
			j++;
		if (j == candidate->middleware_count)
			network->unmatched_middlewares |= 1U << i;
	}
}

static bool connect_side(struct network *network, enum side side,
			 const struct policy_identity *identity)
{
	const struct image *image = network->prover->images[side];
	struct policy_connection *connection = &network->prover->connections[side];

	return (network->name ? evaluate_connect(image, identity, network->name, network->port,
						 connection)
			      : evaluate_connect_address(image, identity, &network->address,
							 network->port, connection))
		       .verdict != POLICY_DENY;
}

/* Looks for an address that only the candidate lets the name have; else leaves one that it does. */
static bool pick_resolution(struct network *network, bool boundary_connects, bool *ret_exceeds)
{
	struct prover *prover = network->prover;
	const struct address_range *picked = NULL;

	prover_spend(prover, (uint64_t)network->resolutions.count * DECISION_COST);
	VECTOR_FOREACH(point, &network->resolutions) {
		if (!evaluate_address(&prover->connections[CANDIDATE], &point->first))
			continue;
		*ret_exceeds = !boundary_connects ||
			       !evaluate_address(&prover->connections[BOUNDARY], &point->first);
		if (!picked || *ret_exceeds)
			picked = point;
		if (*ret_exceeds)
			break;
	}
	/* The first point is public, as `explain` assumes. */
	if (picked && (picked != network->resolutions.items || (*ret_exceeds && boundary_connects)))
		prover->question.resolves_to = format_point(prover, picked);
	return picked;
}

static enum policy_stream stream_of(const struct policy_connection *connection)
{
	return connection->route == ROUTE_DIRECT ? STREAM_OPAQUE : connection->stream;
}

static bool prove_chain(struct network *network, const struct chain *chain)
{
	struct prover *prover = network->prover;
	const struct policy_connection *ours = &prover->connections[CANDIDATE];
	const struct policy_connection *theirs = &prover->connections[BOUNDARY];
	bool exceeds;

	if (!prover_spend(prover, DECISION_COST))
		return true;
	if (!connect_side(network, CANDIDATE, &chain->identities[CANDIDATE]))
		return false;
	prover->question = (struct question){ .kind = QUESTION_CONNECT,
					      .subject = prover->authority,
					      .binary_count = chain->length };
	memcpy(prover->question.binaries, chain->paths, sizeof(chain->paths));
	exceeds = !connect_side(network, BOUNDARY, &chain->identities[BOUNDARY]);
	if (network->name && !pick_resolution(network, !exceeds, &exceeds))
		return false;
	if (exceeds)
		return prover_offer(prover, &prover->question);

	/* A pattern may tell apart addresses that no range does. */
	if (network->unmatched_middlewares & (network->name ? theirs->middlewares : UINT32_MAX))
		prover_doubt(prover,
			     "the boundary may redact requests to %s where the candidate does not",
			     prover->authority);
	if (stream_of(theirs) == STREAM_TLS_SKIP && stream_of(ours) == STREAM_OPAQUE)
		prover_doubt(prover, "only the boundary checks the TLS server name on %s",
			     prover->authority);
	return stream_of(theirs) == STREAM_SNIFF && prove_requests(prover);
}

/*
 * Whether a further program can only add to what a process may do here. If that holds on both
 * sides, what is true of each program alone is true of every chain.
 */
static bool only_adds(const struct prover *prover, enum side side)
{
	const struct image *image = prover->images[side];

	VECTOR_FOREACH(id, &prover->endpoints[side]) {
		const struct image_endpoint *first =
			&image->endpoints[prover->endpoints[side].items[0]];
		const struct image_endpoint *endpoint = &image->endpoints[*id];

		if (prover->history.marks[side] || endpoint_difference(first, endpoint) ||
		    first->route != endpoint->route || first->tls_skip != endpoint->tls_skip ||
		    !first->host != !endpoint->host ||
		    (endpoint != first && endpoint->protocol > PROTOCOL_REST))
			return false;
		SPAN_FOREACH(matcher, image->matchers, endpoint->matchers)
			if (side == BOUNDARY && matcher->denies)
				return false;
	}
	return true;
}

/* Keeps the chain unless an earlier one had the very same endpoints. */
static void keep_distinct(struct network *network, const struct chain *chain, struct interner *seen,
			  chain_vector *chains)
{
	struct prover *prover = network->prover;
	AUTO(free) word_vector signature = { 0 };
	uint32_t id;

	SIDE_FOREACH(side) {
		struct policy_connection connection = { .image = prover->images[side],
							.identity = chain->identities[side],
							.port = network->port };

		VECTOR_FOREACH(endpoint, &prover->endpoints[side])
			if (endpoint_applies(&connection, &connection.image->endpoints[*endpoint],
					     false))
				vector_push(&signature, *endpoint * SIDES + side);
		prover_spend(prover, DECISION_COST / 4 + 4 * prover->endpoints[side].count);
	}
	if (signature.count &&
	    intern_new(seen, signature.items, signature.count * sizeof(id), &id)) {
		prover_spend(prover, sizeof(*chain));
		vector_push(chains, *chain);
	}
}

static struct chain extend(struct chain chain, const struct chain *program)
{
	chain.paths[chain.length++] = program->paths[0];
	SIDE_FOREACH(side)
		for (uint32_t i = 0; i < program->identities[side].count; i++)
			policy_identity_add_binary(&chain.identities[side],
						   program->identities[side].binaries[i]);
	return chain;
}

static bool prove_chains(struct network *network)
{
	struct prover *prover = network->prover;
	bool singles_suffice = only_adds(prover, CANDIDATE) && only_adds(prover, BOUNDARY);
	AUTO(interner_clear) struct interner seen = { 0 };
	AUTO(free) chain_vector chains = { 0 };
	uint32_t singles;

	VECTOR_FOREACH(program, &network->programs)
		keep_distinct(network, program, &seen, &chains);
	singles = chains.count;
	for (uint32_t i = 0; i < chains.count; i++) {
		if (prove_chain(network, &chains.items[i]))
			return true;
		for (uint32_t j = 0;
		     !singles_suffice && chains.items[i].length < CHAIN_LENGTH_MAX && j < singles;
		     j++) {
			struct chain longer = extend(chains.items[i], &chains.items[j]);

			keep_distinct(network, &longer, &seen, &chains);
		}
	}
	return !prover->steps;
}

static bool prove_port(struct network *network, const char *host)
{
	struct prover *prover = network->prover;

	start_points(&network->resolutions);
	SIDE_FOREACH(side) {
		const struct image *image = prover->images[side];
		word_vector *endpoints = &prover->endpoints[side];

		endpoints->count = 0;
		SPAN_FOREACH(id, image->words, network->hosts[side]) {
			prover_spend(prover, image->hosts[*id].endpoints.count);
			SPAN_FOREACH(endpoint, image->words, image->hosts[*id].endpoints)
				if (image_words_have(image, image->endpoints[*endpoint].ports,
						     network->port))
					vector_push(endpoints, *endpoint);
		}
		endpoints->count = words_sort_unique(endpoints->items, endpoints->count);
		VECTOR_FOREACH(endpoint, endpoints)
			SPAN_FOREACH(range, image->ranges, image->endpoints[*endpoint].ranges)
				add_edges(&network->resolutions, range);
	}
	prover->authority = arena_format(prover->arena, strchr(host, ':') ? "[%s]:%u" : "%s:%u",
					 host, network->port);
	prover->paths.count = prover->methods.count = 0;
	return prove_chains(network);
}

static void add_ports(const struct image *image, uint32_t id, word_vector *ports)
{
	const struct image_endpoint *endpoint = &image->endpoints[id];

	if (!streq(image_text(image, image->rules[endpoint->rule].key), ADVISOR_RULE_KEY))
		SPAN_FOREACH(port, image->words, endpoint->ports)
			vector_push(ports, *port);
}

static bool prove_destination(struct network *network, const char *host)
{
	const struct image *candidate = network->prover->images[CANDIDATE];
	AUTO(free) word_vector ports = { 0 };

	SPAN_FOREACH(id, candidate->words, network->hosts[CANDIDATE])
		SPAN_FOREACH(endpoint, candidate->words, candidate->hosts[*id].endpoints)
			add_ports(candidate, *endpoint, &ports);
	ports.count = words_sort_unique(ports.items, ports.count);
	VECTOR_FOREACH(port, &ports) {
		network->port = (uint16_t)*port;
		if (prove_port(network, host))
			return true;
	}
	return false;
}

/* What a name can give away though no connection to it is found. */
static void doubt_name(struct prover *prover, const char *name)
{
	enum name_use uses[SIDES];
	struct in6_addr address;

	SIDE_FOREACH(side)
		uses[side] = evaluate_name_marked(prover->images[side], name,
						  prover->history.marks[side]);
	if (uses[CANDIDATE] == NAME_DIRECT && uses[BOUNDARY] != NAME_DIRECT)
		prover_doubt(prover, "only the candidate lets any program look up %s", name);
	/* It was judged as an address, and so says nothing of the names in its class. */
	if (uses[CANDIDATE] != NAME_REFUSED && address_parse(name, &address) == 0)
		prover_doubt(prover, "a wildcard host matches the address %s", name);
}

static bool prove_names(struct network *network)
{
	struct prover *prover = network->prover;
	const struct image *boundary = prover->images[BOUNDARY];
	AUTO(free) track_vector tracks = { 0 };
	AUTO(free) text_vector names = { 0 };

	SIDE_FOREACH(side)
		vector_push(&tracks,
			    (struct track){ prover->images[side]->host_cells, AUTOMATON_START });
	for (uint32_t i = 0; i < boundary->middleware_count; i++)
		if (network->unmatched_middlewares & 1U << i)
			track_middleware(boundary, &boundary->middlewares[i], &tracks);
	if (!explore(&tracks, GRAMMAR_HOST, &prover->steps, prover->arena, &names))
		return true;
	VECTOR_FOREACH(name, &names) {
		network->name = *name;
		SIDE_FOREACH(side)
			network->hosts[side] = image_hosts_of_name(prover->images[side], *name);
		if (prove_destination(network, *name))
			return true;
		doubt_name(prover, *name);
	}
	return false;
}

static bool prove_addresses(struct network *network)
{
	AUTO(interner_clear) struct interner seen = { 0 };
	struct prover *prover = network->prover;
	AUTO(free) point_vector points = { 0 };
	uint32_t id;

	start_points(&points);
	SIDE_FOREACH(side)
		for (uint32_t i = 0; i < prover->images[side]->prefix_count; i++)
			add_edges(&points, &prover->images[side]->prefixes[i].range);
	network->name = NULL;
	VECTOR_FOREACH(point, &points) {
		network->address = point->first;
		SIDE_FOREACH(side)
			network->hosts[side] =
				image_hosts_of_address(prover->images[side], &point->first);
		if (intern_new(&seen, network->hosts, sizeof(network->hosts), &id) &&
		    prove_destination(network, format_point(prover, point)))
			return true;
	}
	return false;
}

bool prove_network(struct prover *prover)
{
	AUTO(network_clear) struct network network = { .prover = prover };

	match_middlewares(&network);
	return list_programs(&network) || prove_names(&network) || prove_addresses(&network);
}
