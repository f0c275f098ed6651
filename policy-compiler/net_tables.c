// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/net_tables.h"

#include "policy-compiler/evaluate.h"

_Static_assert(HOST_MATCHES_MAX <= OSBPF_HOST_IDS_MAX, "a row holds every host id");
_Static_assert(BINARY_MATCHES_MAX <= OSBPF_BINARY_IDS_MAX, "a row holds every binary id");

#define TABLE_RESERVE(table, capacity, keys, values)                                               \
	((table)->keys = (keys) = calloc((capacity) + 1, sizeof(*(keys))),                         \
	 (table)->values = (values) = calloc((capacity) + 1, sizeof(*(values))),                   \
	 (keys) && (values))

/* The label starts zeroed. */
static void label_set(char *label, size_t size, const char *text)
{
	memcpy(label, text, strnlen(text, size - 1));
}

static struct osbpf_hosts hosts_row(const struct image *image, struct span ids)
{
	struct osbpf_hosts hosts = { .count = ids.count };

	memcpy(hosts.ids, image_words(image, ids), ids.count * sizeof(*hosts.ids));
	return hosts;
}

static void grant_describe(struct osbpf_grant *value, const struct image *image,
			   const struct image_grant *grant, const char *host)
{
	value->route = grant->route == ROUTE_DIRECT ? OSBPF_ROUTE_DIRECT : OSBPF_ROUTE_PROXY;
	label_set(value->rule, sizeof(value->rule),
		  image_rule_name(image, &image->endpoints[grant->endpoint]));
	label_set(value->host, sizeof(value->host), host);
	label_set(value->binary, sizeof(value->binary),
		  image_text(image, image->binaries[grant->binary].pattern));
}

static int compare_port_and_binary(const void *left, const void *right)
{
	const struct image_grant *a = left, *b = right;

	if (a->port != b->port)
		return a->port < b->port ? -1 : 1;
	return (a->binary > b->binary) - (a->binary < b->binary);
}

/* One grant for each port and binary with which the proxy could find an allowed name. */
static struct image_grant *grants_by_name(const struct image *image, uint32_t *ret_count)
{
	struct image_grant *grants = calloc(image->grant_count + 1, sizeof(*grants));
	uint32_t count = 0, distinct = 0;

	if (!grants)
		return NULL;
	for (uint32_t i = 0; i < image->grant_count; i++) {
		const struct image_grant *grant = &image->grants[i];
		enum host_kind kind = image->hosts[grant->host].kind;

		if (grant->route == ROUTE_PROXY && kind != HOST_ADDRESS && kind != HOST_LOOPBACK)
			grants[count++] = *grant;
	}
	qsort(grants, count, sizeof(*grants), compare_port_and_binary);
	for (uint32_t i = 0; i < count; i++)
		if (distinct == 0 || compare_port_and_binary(&grants[distinct - 1], &grants[i]))
			grants[distinct++] = grants[i];
	*ret_count = distinct;
	return grants;
}

static int build_grants(const struct image *image, uint32_t generation, struct net_table *table)
{
	struct span listen = image->settings->listen_ports;
	uint32_t named_count = 0, row = 0;
	AUTO(free) struct image_grant *named = grants_by_name(image, &named_count);
	struct osbpf_grant_key *keys;
	struct osbpf_grant *values;

	if (!named ||
	    !TABLE_RESERVE(table, image->grant_count + named_count + listen.count, keys, values))
		return -ENOMEM;

	for (uint32_t i = 0; i < image->grant_count; i++, row++) {
		const struct image_grant *grant = &image->grants[i];

		keys[row] = (struct osbpf_grant_key){ generation, grant->host, grant->port,
						      grant->binary };
		values[row].closed_by = grant->closed_by;
		values[row].closed_by_all = grant->closed_by_all;
		grant_describe(&values[row], image, grant,
			       image_text(image, image->hosts[grant->host].pattern));
	}
	for (uint32_t i = 0; i < named_count; i++, row++) {
		keys[row] = (struct osbpf_grant_key){ generation, OSBPF_HOST_BY_NAME, named[i].port,
						      named[i].binary };
		grant_describe(&values[row], image, &named[i], "(any address, judged by name)");
	}
	for (uint32_t i = 0; i < listen.count; i++, row++) {
		keys[row] = (struct osbpf_grant_key){ generation, OSBPF_HOST_LISTEN,
						      image_words(image, listen)[i], 0 };
		values[row] = (struct osbpf_grant){ .route = OSBPF_ROUTE_DIRECT, .rule = "listen" };
	}
	table->count = row;
	return 0;
}

static int build_binaries(const struct image *image, uint32_t generation, struct net_table *table)
{
	AUTO(free) bool *seen = calloc(image->set_count + 1, sizeof(*seen));
	struct osbpf_binaries_key *keys;
	struct osbpf_binaries *values;

	if (!seen || !TABLE_RESERVE(table, image->set_count, keys, values))
		return -ENOMEM;

	for (uint32_t i = 0; i < image->binary_cell_count; i++) {
		const struct automaton_cell *cell = &image->binary_cells[i];
		uint32_t accept = cell->label & AUTOMATON_HEAD ? automaton_accept(cell) : 0;
		struct osbpf_binaries *row = &values[table->count];
		const uint32_t *ids;

		/* A cell that no state uses has a label beyond every set. */
		if (accept == 0 || accept >= image->set_count || seen[accept])
			continue;
		seen[accept] = true;
		keys[table->count++] = (struct osbpf_binaries_key){ generation, accept };
		ids = image_words(image, image->sets[accept]);
		for (; row->count < image->sets[accept].count; row->count++) {
			row->ids[row->count] = ids[row->count];
			row->exact_count += ids[row->count] < image->exact_binary_count;
		}
	}
	return 0;
}

static int build_prefixes(const struct image *image, uint32_t generation, struct net_table *table)
{
	struct osbpf_prefix_key *keys;
	struct osbpf_hosts *values;

	if (!TABLE_RESERVE(table, image->prefix_count, keys, values))
		return -ENOMEM;
	for (uint32_t i = 0; i < image->prefix_count; i++) {
		const struct image_prefix *prefix = &image->prefixes[i];

		keys[i].prefix_length = OSBPF_GENERATION_BITS + prefix->range.prefix_length;
		keys[i].generation = generation;
		memcpy(&keys[i].address, &prefix->range.first, sizeof(keys[i].address));
		values[i] = hosts_row(image, prefix->hosts);
	}
	table->count = image->prefix_count;
	return 0;
}

static int build_pages(const struct automaton_cell *cells, uint32_t cell_count,
		       struct osbpf_page_key first, struct net_table *table)
{
	uint32_t count = howmany(cell_count, OSBPF_PAGE_CELLS);
	struct osbpf_page_key *keys;
	struct osbpf_page *values;

	if (!TABLE_RESERVE(table, count, keys, values))
		return -ENOMEM;
	memcpy(values, cells, cell_count * sizeof(*cells));
	for (uint32_t page = 0; page < count; page++) {
		keys[page] = first;
		keys[page].page = page;
	}
	table->count = count;
	return 0;
}

int net_tables_build(const struct image *image, uint32_t generation, struct net_tables *tables)
{
	struct osbpf_page_key exec = { generation, OSBPF_TABLE_EXEC, 0 };
	struct osbpf_page_key binaries = { generation, OSBPF_TABLE_BINARIES, 0 };
	int err = build_grants(image, generation, &tables->grants);

	err = err
		      ?: build_pages(image->exec_cells, image->exec_cell_count, exec,
				     &tables->exec_pages);
	/* With no grant, nothing is lost by a search that finds no host. */
	if (err || image->grant_count == 0)
		return err;
	err = build_binaries(image, generation, &tables->binaries);
	err = err ?: build_prefixes(image, generation, &tables->prefixes);
	return err
		       ?: build_pages(image->binary_cells, image->binary_cell_count, binaries,
				      &tables->binary_pages);
}

void net_tables_clear(struct net_tables *tables)
{
	struct net_table *all[] = { &tables->grants, &tables->binaries, &tables->prefixes,
				    &tables->binary_pages, &tables->exec_pages };

	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		free(all[i]->keys);
		free(all[i]->values);
		*all[i] = (struct net_table){ 0 };
	}
}

bool net_classify_name(const struct image *image, const char *name,
		       const struct osbpf_address *targets, uint32_t target_count,
		       struct osbpf_class *ret_class)
{
	struct osbpf_class class = { .hosts = hosts_row(image, image_hosts_of_name(image, name)) };

	if (class.hosts.count == 0)
		return false;
	for (uint32_t i = 0; i < target_count; i++) {
		struct in6_addr target = net_address(&targets[i]);

		/* As in the proxy, one refused address spoils the name; the proxy then says why. */
		if (!evaluate_direct_address(image, name, &target)) {
			class.has_target = false;
			break;
		}
		/* Programs are given IPv4, so most of their sockets can reach nothing else. */
		if (i == 0 ||
		    (IN6_IS_ADDR_V4MAPPED(&target) && !IN6_IS_ADDR_V4MAPPED(class.target.words)))
			class.target = targets[i];
		class.has_target = true;
	}
	*ret_class = class;
	return true;
}
