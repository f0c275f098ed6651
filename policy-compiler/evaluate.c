// SPDX-License-Identifier: Apache-2.0
/* Connections, names, files and programs. Requests are in evaluate_request.c. */
#include "policy-compiler/evaluate.h"

#include "common/inference.h"
#include "policy-compiler/index.h"

#include <ctype.h>

const char *policy_verdict_name(enum policy_verdict verdict)
{
	return verdict == POLICY_ALLOW ? "allow" : verdict == POLICY_AUDIT ? "audit" : "deny";
}

const char *policy_reason_text(enum policy_reason reason)
{
	static const char *const texts[] = {
		[POLICY_GRANTED] = "permitted by policy",
		[POLICY_NO_RULE] = "not permitted by policy",
		[POLICY_DENY_RULE] = "blocked by deny rule",
		[POLICY_UNKNOWN_HOST] = "no endpoint has this host",
		[POLICY_WRONG_PORT_OR_BINARY] = "no rule gives this binary this host and port",
		[POLICY_TOO_MANY_BINARIES] =
			"the process and its ancestors match too many binaries",
		[POLICY_ADDRESS_REFUSED] = "the endpoint may not reach this address",
		[POLICY_NO_SELECTOR] = "no endpoint's path selects this request",
		[POLICY_ENCODED_SLASH] =
			"has an encoded slash; the endpoint needs allow_encoded_slash: true",
		[POLICY_UPGRADE_REQUIRED] =
			"is not the WebSocket upgrade that the endpoint expects",
		[POLICY_UPGRADE_REFUSED] =
			"asks for an upgrade, which the endpoint's protocol refuses",
		[POLICY_WRONG_METHOD] = "uses a method that the endpoint's protocol does not",
		[POLICY_UNREGISTERED_QUERY] =
			"is a persisted query that the endpoint does not register",
		[POLICY_READ_ONLY] = "the path is read-only",
		[POLICY_FLOW_CLOSED] =
			"closed by a flow rule, since the sandbox has read marked data",
	};

	return texts[reason];
}

static struct decision denial(enum policy_reason reason)
{
	return (struct decision){ .verdict = POLICY_DENY, .reason = reason };
}

static struct decision ruling(enum policy_reason reason, const char *rule, struct location at)
{
	return (struct decision){
		.verdict = reason == POLICY_GRANTED ? POLICY_ALLOW : POLICY_DENY,
		.reason = reason,
		.rule = rule,
		.at = at,
	};
}

struct decision evaluate_closed(const struct image *image, uint32_t marks)
{
	uint32_t first = marks ? (uint32_t)__builtin_ctz(marks) : image->flow_count;

	if (first >= image->flow_count)
		return denial(POLICY_FLOW_CLOSED);
	return ruling(POLICY_FLOW_CLOSED, image_text(image, image->flows[first].key),
		      image->flows[first].at);
}

void policy_identity_add_binary(struct policy_identity *identity, uint32_t binary)
{
	uint32_t known = 0;

	while (known < identity->count && identity->binaries[known] != binary)
		known++;
	if (known == BINARY_MATCHES_MAX)
		identity->overflowed = true;
	else if (known == identity->count)
		identity->binaries[identity->count++] = binary;
}

void policy_identity_add(struct policy_identity *identity, const struct image *image,
			 const char *path, enum path_kind kind)
{
	struct span matches = image_binaries_of_path(image, path);

	SPAN_FOREACH(binary, image->words, matches)
		if (kind == PATH_REAL || *binary < image->exact_binary_count)
			policy_identity_add_binary(identity, *binary);
}

/* Steps `cursor`, which starts at 0, through the grants that the connection has; then NULL. */
static const struct image_grant *next_grant(const struct policy_connection *connection,
					    uint32_t *cursor)
{
	const uint32_t *hosts = image_words(connection->image, connection->hosts);
	const struct policy_identity *identity = &connection->identity;
	const struct image_grant *grant = NULL;

	for (; !grant && *cursor < connection->hosts.count * identity->count; ++*cursor)
		grant = image_find_grant(connection->image, hosts[*cursor / identity->count],
					 connection->port,
					 identity->binaries[*cursor % identity->count]);
	return grant;
}

static bool binds_provider(const struct policy_connection *connection)
{
	const struct image *image = connection->image;

	SPAN_FOREACH(host, image->words, connection->hosts)
		SPAN_FOREACH(bound, image->words, image->hosts[*host].bound)
			if (image_words_have(image, image->endpoints[*bound].ports,
					     connection->port))
				return true;
	return false;
}

static uint32_t middlewares_of(const struct image *image, const char *host)
{
	uint32_t mask = 0;

	for (uint32_t i = 0; i < image->middleware_count; i++)
		if (image_accepts(image, image->middlewares[i].include, host) &&
		    !image_accepts(image, image->middlewares[i].exclude, host))
			mask |= 1U << i;
	return mask;
}

static enum policy_stream stream_of(const struct image_endpoint *endpoint)
{
	if (endpoint->protocol == PROTOCOL_TCP || endpoint->protocol == PROTOCOL_SQL)
		return STREAM_OPAQUE;
	return endpoint->tls_skip ? STREAM_TLS_SKIP : STREAM_SNIFF;
}

/* Whether a rule that no mark has closed grants the connection, and the address unless NULL. */
static bool stays_open(const struct policy_connection *connection, const struct in6_addr *address)
{
	const struct image *image = connection->image;

	SPAN_FOREACH(host, image->words, connection->hosts) {
		SPAN_FOREACH(id, image->words, image->hosts[*host].endpoints) {
			const struct image_endpoint *endpoint = &image->endpoints[*id];

			if (!endpoint_closed_by(connection, endpoint) &&
			    endpoint_applies(connection, endpoint, false) &&
			    (!address || evaluate_reach(image, endpoint, address)))
				return true;
		}
	}
	return false;
}

static struct decision judge_connection(struct policy_connection *connection, const char *host)
{
	uint32_t first = IMAGE_NONE, named = IMAGE_NONE, inspected = IMAGE_NONE;
	uint32_t catch_all = IMAGE_NONE, cursor = 0;
	const struct image *image = connection->image;
	const struct image_grant *grant;
	struct decision decision;

	if (!connection->hosts.count)
		return denial(POLICY_UNKNOWN_HOST);
	if (connection->identity.overflowed)
		return denial(POLICY_TOO_MANY_BINARIES);

	connection->route = ROUTE_DIRECT;
	while ((grant = next_grant(connection, &cursor))) {
		first = MIN(first, grant->endpoint);
		inspected = MIN(inspected, grant->inspected);
		catch_all = MIN(catch_all, grant->catch_all);
		if (image->endpoints[grant->endpoint].host)
			named = MIN(named, grant->endpoint);
		if (grant->route == ROUTE_PROXY)
			connection->route = ROUTE_PROXY;
		connection->restricted |= grant->restricts;
		connection->loopback |= image->hosts[grant->host].kind == HOST_LOOPBACK &&
					!(grant->closed_by & connection->identity.marks);
	}
	if (first == IMAGE_NONE)
		return denial(POLICY_WRONG_PORT_OR_BINARY);
	if (connection->identity.marks && !stays_open(connection, NULL))
		return evaluate_closed(image,
				       endpoint_closed_by(connection, &image->endpoints[first]));

	/* An endpoint with no host may differ from the others in kind, and then yields to them. */
	connection->inspected = inspected != IMAGE_NONE;
	if (named != IMAGE_NONE)
		first = named;
	connection->first = &image->endpoints[connection->inspected ? inspected : first];
	connection->catch_all = catch_all == IMAGE_NONE ? NULL : &image->endpoints[catch_all];
	connection->stream = stream_of(connection->first);
	connection->has_provider = binds_provider(connection);
	connection->middlewares = middlewares_of(image, host);
	connection->restricted |= connection->has_provider || connection->middlewares;

	decision = ruling(POLICY_GRANTED, image_rule_name(image, &image->endpoints[first]),
			  image->endpoints[first].at);
	decision.endpoint = &image->endpoints[first];
	return decision;
}

struct decision evaluate_connect(const struct image *image, const struct policy_identity *identity,
				 const char *name, uint16_t port,
				 struct policy_connection *ret_connection)
{
	struct in6_addr address;

	if (isdigit((unsigned char)*name) && address_parse(name, &address) == 0)
		return evaluate_connect_address(image, identity, &address, port, ret_connection);
	*ret_connection = (struct policy_connection){
		.image = image,
		.identity = *identity,
		.hosts = image_hosts_of_name(image, name),
		.port = port,
	};
	return judge_connection(ret_connection, name);
}

struct decision evaluate_connect_address(const struct image *image,
					 const struct policy_identity *identity,
					 const struct in6_addr *address, uint16_t port,
					 struct policy_connection *ret_connection)
{
	struct address_range range = { *address, ADDRESS_BITS };
	char text[ADDRESS_TEXT_MAX] = "";
	struct decision decision;

	*ret_connection = (struct policy_connection){
		.image = image,
		.identity = *identity,
		.hosts = image_hosts_of_address(image, address),
		.port = port,
	};
	if (address_classify(address) == ADDRESS_FORBIDDEN)
		return denial(POLICY_ADDRESS_REFUSED);
	if (image->middleware_count)
		address_range_format(&range, text);
	decision = judge_connection(ret_connection, text);
	if (decision.verdict == POLICY_DENY)
		return decision;
	/* Dialling localhost by number does not shed the middleware of its name. */
	if (ret_connection->loopback)
		ret_connection->middlewares |= middlewares_of(image, "localhost");
	ret_connection->restricted |= ret_connection->middlewares != 0;
	return evaluate_address(ret_connection, address) ? decision
							 : denial(POLICY_ADDRESS_REFUSED);
}

bool evaluate_reach(const struct image *image, const struct image_endpoint *endpoint,
		    const struct in6_addr *address)
{
	enum address_class class = address_classify(address);

	if (class == ADDRESS_FORBIDDEN || class == ADDRESS_LOOPBACK ||
	    endpoint->reach == REACH_LOOPBACK)
		return class == ADDRESS_LOOPBACK && endpoint->reach == REACH_LOOPBACK;
	if (endpoint->reach != REACH_RANGES)
		return class == ADDRESS_PUBLIC || endpoint->reach == REACH_INTERNAL;
	SPAN_FOREACH(range, image->ranges, endpoint->ranges)
		if (address_range_contains(range, address) &&
		    IN6_IS_ADDR_V4MAPPED(&range->first) == IN6_IS_ADDR_V4MAPPED(address))
			return true;
	return false;
}

bool evaluate_address(const struct policy_connection *connection, const struct in6_addr *address)
{
	const struct image *image = connection->image;
	const struct image_grant *grant;
	uint32_t cursor = 0;

	if (connection->first && connection->identity.marks)
		return stays_open(connection, address);
	while (connection->first && (grant = next_grant(connection, &cursor)))
		if (evaluate_reach(image, &image->endpoints[grant->widest], address))
			return true;
	return false;
}

enum name_use evaluate_name(const struct image *image, const char *name)
{
	struct span hosts = image_hosts_of_name(image, name);

	SPAN_FOREACH(host, image->words, hosts)
		if (image->hosts[*host].direct.count)
			return NAME_DIRECT;
	return hosts.count ? NAME_PROXIED : NAME_REFUSED;
}

enum name_use evaluate_name_marked(const struct image *image, const char *name, uint32_t marks)
{
	struct span hosts = image_hosts_of_name(image, name);
	enum name_use use = NAME_REFUSED;

	if (!marks)
		return evaluate_name(image, name);
	SPAN_FOREACH(host, image->words, hosts) {
		SPAN_FOREACH(id, image->words, image->hosts[*host].endpoints) {
			if (image->rules[image->endpoints[*id].rule].closed_by & marks)
				continue;
			if (image_words_have(image, image->hosts[*host].direct, *id))
				return NAME_DIRECT;
			use = NAME_PROXIED;
		}
	}
	return use;
}

/* Of the two rules with that key, the one that the workload calls. */
static const struct image_rule *inference_front_rule(const struct image *image)
{
	struct span hosts = image_hosts_of_name(image, INFERENCE_HOST);

	SPAN_FOREACH(host, image->words, hosts) {
		SPAN_FOREACH(id, image->words, image->hosts[*host].endpoints) {
			const struct image_rule *rule = &image->rules[image->endpoints[*id].rule];

			if (streq(image_text(image, rule->key), INFERENCE_RULE))
				return rule;
		}
	}
	return NULL;
}

bool evaluate_is_diverted(const struct image *image, const char *name)
{
	const struct image_rule *front = inference_front_rule(image);

	if (!front)
		return false;
	SPAN_FOREACH(endpoint, image->endpoints, front->endpoints)
		if (endpoint->host && streq(image_text(image, endpoint->host), name))
			return true;
	return false;
}

bool evaluate_direct_address(const struct image *image, const char *name,
			     const struct in6_addr *address)
{
	struct span hosts = image_hosts_of_name(image, name);
	bool reached = false;

	SPAN_FOREACH(host, image->words, hosts) {
		SPAN_FOREACH(direct, image->words, image->hosts[*host].direct) {
			if (!evaluate_reach(image, &image->endpoints[*direct], address))
				return false;
			reached = true;
		}
	}
	return reached && !evaluate_is_diverted(image, name);
}

/* The deciding rule is the last that sorts at or before the path, or one above that. */
const struct image_file *evaluate_file_rule(const struct image *image, const char *path)
{
	uint32_t low = 0, high = image->file_count;

	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		if (image_path_compare(image_text(image, image->files[middle].path), path) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (uint32_t i = low - 1; i != IMAGE_NONE; i = image->files[i].parent)
		if (path_within(path, image_text(image, image->files[i].path)))
			return &image->files[i];
	return NULL;
}

struct decision evaluate_file(const struct image *image, const char *path, enum file_access access)
{
	const struct image_file *file = evaluate_file_rule(image, path);

	if (!file)
		return denial(POLICY_NO_RULE);
	return ruling(file->access == FILE_DENY ? POLICY_DENY_RULE
		      : file->access < access	? POLICY_READ_ONLY
						: POLICY_GRANTED,
		      image_text(image, file->listed), file->at);
}

struct decision evaluate_exec(const struct image *image, const char *path)
{
	struct decision readable = evaluate_file(image, path, FILE_READ);
	uint32_t state = automaton_run(image->exec_cells, AUTOMATON_START, path, strlen(path));
	uint32_t accept = automaton_accept(&image->exec_cells[state]);
	const struct image_exec *exec;

	if (readable.verdict == POLICY_DENY)
		return readable;
	if (!accept && image->settings->exec_allowlist)
		return ruling(POLICY_NO_RULE, "process.exec.allow", (struct location){ 0 });
	if (!accept)
		return readable;
	exec = &image->execs[EXEC_ACCEPT_RULE(accept)];
	return ruling(exec->denies ? POLICY_DENY_RULE : POLICY_GRANTED,
		      image_text(image, exec->pattern), exec->at);
}

struct decision evaluate_unix_socket(const struct image *image, const char *path)
{
	const struct image_file *file = *path == '/' ? evaluate_file_rule(image, path) : NULL;

	if (file && file->access == FILE_DENY)
		return ruling(POLICY_DENY_RULE, image_text(image, file->listed), file->at);
	for (uint32_t i = 0; i < image->socket_count; i++) {
		const char *listed = image_text(image, image->sockets[i].path);

		if (*path == '/' ? path_within(path, listed) : streq(path, listed))
			return ruling(POLICY_GRANTED, listed, image->sockets[i].at);
	}
	return denial(POLICY_NO_RULE);
}

struct decision evaluate_listen(const struct image *image, uint16_t port)
{
	if (!image_words_have(image, image->settings->listen_ports, port))
		return denial(POLICY_NO_RULE);
	return ruling(POLICY_GRANTED, "listen", (struct location){ 0 });
}
