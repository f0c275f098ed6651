// SPDX-License-Identifier: Apache-2.0
/* Where an endpoint leads: its host, its ports and the addresses that it may reach. */
#include "policy-compiler/builder.h"
#include "policy-compiler/target.h"

#include <ctype.h>

#define WILDCARD_LABELS_MIN 3
#define WILDCARD_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789_.*?[]{},!^-"

static const char *const loopback_names[] = {
	"localhost",
	"host.openshell.internal",
	"host.docker.internal",
	"host.containers.internal",
};

/* etcd, the Kubernetes API server and the kubelet. */
static const uint16_t control_plane_ports[] = { 2379, 2380, 6443, 10250, 10255 };

static void add_host(struct builder *builder, enum host_kind kind, const char *pattern)
{
	uint32_t id;

	/* The kinds' patterns never coincide, so the text alone is the key. */
	if (intern_new(&builder->host_ids, pattern, strlen(pattern), &id))
		vector_push(&builder->hosts,
			    (struct image_host){ .pattern = builder_text(builder, pattern),
						 .kind = kind });
	vector_push(&builder->words, id);
}

static void add_range(struct builder *builder, const struct address_range *range)
{
	char text[ADDRESS_TEXT_MAX];

	add_host(builder, HOST_ADDRESS, address_range_format(range, text));
}

static bool is_closed(const struct address_range *range)
{
	for (size_t i = 0; i < address_block_count; i++)
		if (address_blocks[i].class >= ADDRESS_LOOPBACK &&
		    address_range_covers(&address_blocks[i].range, range))
			return true;
	return false;
}

static int read_ranges(struct builder *builder, const struct node *list,
		       struct image_endpoint *endpoint)
{
	uint32_t first = builder->ranges.count;

	if (node_expect_list(list, builder->diagnostics))
		return -EINVAL;
	NODE_FOREACH(node, list) {
		struct address_range range;
		const char *text;

		if (node_read_text(node, builder->diagnostics, &text))
			return -EINVAL;
		if (address_range_parse(text, &range))
			return reject(
				builder, node,
				"\"%.80s\" is neither an address nor a range such as 10.0.0.0/8",
				text);
		if (is_closed(&range) && endpoint->reach != REACH_LOOPBACK)
			return reject(
				builder, node,
				"`allowed_ips` cannot open loopback or link-local addresses; for a port on this host, write `host: localhost`");
		vector_push(&builder->ranges, range);
	}
	if (builder->ranges.count == first)
		return 0;
	if (endpoint->reach == REACH_LOOPBACK) {
		builder->ranges.count = first;
		builder_remark(
			builder, CAUSE_UNUSED_RANGES, list->at,
			"this host is always the machine's own loopback, whatever `allowed_ips` says");
		return 0;
	}
	endpoint->ranges = SPAN_SINCE(&builder->ranges, first);
	endpoint->reach = REACH_RANGES;
	qsort(&builder->ranges.items[first], endpoint->ranges.count, sizeof(struct address_range),
	      address_range_compare);
	return 0;
}

static const char *wildcard_problem(const char *pattern)
{
	size_t labels = 0;

	if (pattern[strspn(pattern, WILDCARD_CHARACTERS)])
		return "it has a character that no host name has";
	for (const char *label = pattern, *end = pattern; *end; label = end + 1, labels++) {
		size_t length;

		end = strchrnul(label, '.');
		length = (size_t)(end - label);
		if (!length)
			return "it has an empty label";
		if (memmem(label, length, "**", 2) && (labels || length != 2))
			return "** may only be the whole first label";
		if (labels && length > 1 && memchr(label, '*', length))
			return "after the first label, * must be a whole label";
	}
	if (labels < WILDCARD_LABELS_MIN)
		return "a wildcard needs three labels or more, as in *.example.com";
	return glob_problem(pattern);
}

static const char *name_problem(const char *text)
{
	if (strchr(text, '/'))
		return "write the name alone, with no scheme or path (ranges go in `allowed_ips`)";
	if (strchr(text, ':'))
		return "write the port under `port`";
	for (; *text; text++)
		if (!isascii(*text))
			return "write an international name in its xn-- form";
	return "a name is labels of letters, digits, - and _, with dots between";
}

/* No top-level domain is a number, and resolvers read 010.1 as an address of their own choice. */
static bool ends_in_number(const char *name)
{
	const char *last = strrchr(name, '.');

	last = last ? last + 1 : name;
	return !last[strspn(last, "0123456789")];
}

static int read_name(struct builder *builder, const struct node *node, enum host_kind *ret_kind,
		     text_ref *ret_text)
{
	size_t length = strlen(node->text);
	char name[HOST_NAME_LENGTH_MAX + 1];
	const char *problem = NULL;

	if (strchr(node->text, '*') && length < sizeof(name) && !strpbrk(node->text, "/:")) {
		length -= node->text[length - 1] == '.';
		for (size_t i = 0; i < length; i++)
			name[i] = (char)tolower((unsigned char)node->text[i]);
		name[length] = '\0';
		problem = wildcard_problem(name);
		*ret_kind = HOST_WILDCARD;
	} else if (host_name_normalise(node->text, length, name)) {
		problem = name_problem(node->text);
	} else if (ends_in_number(name)) {
		problem = "an IPv4 address is four numbers up to 255, with no leading zeros";
	} else {
		*ret_kind = HOST_NAME;
		for (size_t i = 0; i < ARRAY_SIZE(loopback_names); i++)
			if (streq(name, loopback_names[i]))
				*ret_kind = HOST_LOOPBACK;
	}
	if (problem)
		return reject(builder, node, "bad host \"%.300s\": %s", node->text, problem);
	*ret_text = builder_text(builder, name);
	return 0;
}

static int read_named(struct builder *builder, const struct node *node, bool proposed,
		      struct image_endpoint *endpoint)
{
	enum host_kind kind = HOST_NAME;
	const char *name;

	if (read_name(builder, node_get(node, "host"), &kind, &endpoint->host))
		return -EINVAL;
	endpoint->reach = kind == HOST_LOOPBACK		   ? REACH_LOOPBACK
			  : kind == HOST_NAME && !proposed ? REACH_INTERNAL
							   : REACH_PUBLIC;
	name = arena_format(&builder->arena, "%s", builder_string(builder, endpoint->host));
	add_host(builder, kind, name);
	/* The other loopback names have no address of their own: the proxy dials for them. */
	if (kind == HOST_LOOPBACK ? streq(name, "localhost") : endpoint->protocol == PROTOCOL_TCP)
		endpoint->route = ROUTE_DIRECT;
	return read_ranges(builder, node_get(node, "allowed_ips"), endpoint);
}

static int read_literal(struct builder *builder, const struct node *node,
			const struct in6_addr *address, struct image_endpoint *endpoint)
{
	struct address_range range = { *address, ADDRESS_BITS };
	enum address_class class = address_classify(address);
	const struct node *host = node_get(node, "host");
	char text[ADDRESS_TEXT_MAX];
	bool reachable;

	if (endpoint->protocol == PROTOCOL_TCP)
		return reject(
			builder, host,
			"`protocol: tcp` needs a host name; an address goes direct without it");
	endpoint->host = builder_text(builder, address_range_format(&range, text));
	endpoint->reach = class == ADDRESS_LOOPBACK ? REACH_LOOPBACK : REACH_INTERNAL;
	endpoint->route = ROUTE_DIRECT;
	if (read_ranges(builder, node_get(node, "allowed_ips"), endpoint))
		return -EINVAL;

	reachable = !endpoint->ranges.count;
	SPAN_FOREACH(allowed, builder->ranges.items, endpoint->ranges)
		reachable |= address_range_contains(allowed, address);
	if (reachable && class != ADDRESS_FORBIDDEN)
		add_range(builder, &range);
	else
		builder_remark(builder, CAUSE_CLOSED_ADDRESS, host->at, "%s is never reached: %s",
			       text,
			       reachable ? "link-local and unspecified addresses are always refused"
					 : "it is outside `allowed_ips`");
	return 0;
}

static int read_hostless(struct builder *builder, const struct node *node,
			 struct image_endpoint *endpoint)
{
	if (read_ranges(builder, node_get(node, "allowed_ips"), endpoint))
		return -EINVAL;
	if (!endpoint->ranges.count)
		return reject(builder, node, "an endpoint needs `host`, or `allowed_ips`");
	if (endpoint->protocol == PROTOCOL_TCP || endpoint->protocol == PROTOCOL_MCP)
		return reject(builder, node, "`protocol: %s` needs `host`",
			      protocol_name(endpoint->protocol));
	endpoint->route = ROUTE_DIRECT;
	add_host(builder, HOST_ANY, "**");
	SPAN_FOREACH(range, builder->ranges.items, endpoint->ranges)
		add_range(builder, range);
	return 0;
}

static int read_port(struct builder *builder, const struct node *node, enum reach reach)
{
	int64_t port;

	if (node_read_integer(node, 1, UINT16_MAX, builder->diagnostics, &port))
		return -EINVAL;
	for (size_t i = 0; reach != REACH_PUBLIC && i < ARRAY_SIZE(control_plane_ports); i++) {
		if (port == control_plane_ports[i]) {
			builder_remark(
				builder, CAUSE_CLOSED_PORT, node->at,
				"port %s belongs to a cluster's control plane, and is always refused",
				node->text);
			return 0;
		}
	}
	vector_push(&builder->words, (uint32_t)port);
	return 0;
}

static int read_ports(struct builder *builder, const struct node *node,
		      struct image_endpoint *endpoint)
{
	const struct node *port = node_get(node, "port"), *ports = node_get(node, "ports");
	uint32_t first = builder->words.count;
	bool repeated = false;

	if (node_expect_list(ports, builder->diagnostics) ||
	    (port && read_port(builder, port, endpoint->reach)))
		return -EINVAL;
	NODE_FOREACH(item, ports) {
		if (read_port(builder, item, endpoint->reach))
			return -EINVAL;
		repeated |= port && streq(port->text, item->text);
	}
	if (!port && (!ports || !ports->count))
		return reject(builder, node,
			      "an endpoint needs `port` or `ports`; there is no default");
	if (port && ports && ports->count && !repeated)
		return reject(builder, port->key, "write `port` or `ports`, not both");
	endpoint->ports = builder_sorted_words(builder, first);
	return 0;
}

int compile_destination(struct builder *builder, const struct rule_source *rule,
			const struct node *node, struct image_endpoint *endpoint)
{
	uint32_t first = builder->words.count;
	const char *host = NULL;
	struct in6_addr address;
	int err;

	if (node_read_text(node_given(node, "host"), builder->diagnostics, &host))
		return -EINVAL;
	if (!host)
		err = read_hostless(builder, node, endpoint);
	else if (address_parse(host, &address) == 0)
		err = read_literal(builder, node, &address, endpoint);
	else
		err = read_named(builder, node, rule->source->kind == SOURCE_PROPOSAL, endpoint);
	endpoint->hosts = builder_sorted_words(builder, first);
	return err ?: read_ports(builder, node, endpoint);
}
