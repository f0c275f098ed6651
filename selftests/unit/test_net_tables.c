// SPDX-License-Identifier: Apache-2.0
/* The rows that the kernel gets, and the chains that it is asked about. */
#include "loader/chain.h"
#include "policy-compiler/compile.h"
#include "policy-compiler/evaluate.h"
#include "policy-compiler/net_tables.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define GENERATION 7

static const char policy[] =
	"version: 1\n"
	"listen: [8080]\n"
	"network_policies:\n"
	"  web:\n"
	"    endpoints: [{host: a.example, port: 443}, {host: b.example, port: 443}]\n"
	"    binaries: [{path: /opt/none/tool}, {path: '/opt/none/*'}]\n"
	"  data:\n"
	"    endpoints:\n"
	"      - {host: db.example, port: 5432, protocol: tcp, allowed_ips: [10.0.0.0/8, 'fd00::/8']}\n"
	"      - {host: 10.1.2.3, port: 6379}\n"
	"    binaries: [{path: /opt/none/tool}]\n";

static struct image *image;
static struct net_tables tables;

static int set_up(void **state UNUSED)
{
	const struct policy_source source = { .name = "p", .text = policy, .size = strlen(policy) };
	const struct policy_context context = { .root_fd = -1, .offline = true };
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};

	return policy_compile(&source, 1, &context, &diagnostics, &image)
		       ?: net_tables_build(image, GENERATION, &tables);
}

static int tear_down(void **state UNUSED)
{
	net_tables_clear(&tables);
	image_unref(image);
	return 0;
}

static unsigned int count_grants(uint32_t host, uint16_t port)
{
	const struct osbpf_grant_key *keys = tables.grants.keys;
	unsigned int count = 0;

	for (uint32_t i = 0; i < tables.grants.count; i++) {
		assert_int_equal(keys[i].generation, GENERATION);
		count += keys[i].host == host && keys[i].port == port;
	}
	return count;
}

static void real_addresses_are_redirected_only_on_ports_of_proxied_names(void **state UNUSED)
{
	assert_int_equal(count_grants(OSBPF_HOST_BY_NAME, 443), 2);
	assert_int_equal(count_grants(OSBPF_HOST_BY_NAME, 5432), 0);
	assert_int_equal(count_grants(OSBPF_HOST_BY_NAME, 6379), 0);
	assert_int_equal(count_grants(OSBPF_HOST_LISTEN, 8080), 1);
}

static const struct osbpf_binaries *binaries_of(const char *path)
{
	const struct automaton_cell *cells = tables.binary_pages.values;
	uint32_t state = automaton_run(cells, AUTOMATON_START, path, strlen(path));
	const struct osbpf_binaries_key *keys = tables.binaries.keys;

	for (uint32_t i = 0; i < tables.binaries.count; i++)
		if (keys[i].accept == automaton_accept(&cells[state]))
			return (const struct osbpf_binaries *)tables.binaries.values + i;
	return NULL;
}

static void pages_lead_to_exact_patterns_and_then_globs(void **state UNUSED)
{
	assert_int_equal(binaries_of("/opt/none/tool")->count, 2);
	assert_int_equal(binaries_of("/opt/none/tool")->exact_count, 1);
	assert_int_equal(binaries_of("/opt/none/other")->count, 1);
	assert_int_equal(binaries_of("/opt/none/other")->exact_count, 0);
	assert_null(binaries_of("/opt/none/deeper/tool"));
}

static struct osbpf_address address(const char *text)
{
	struct osbpf_address converted;
	struct in6_addr parsed;

	assert_int_equal(address_parse(text, &parsed), 0);
	memcpy(&converted, &parsed, sizeof(parsed));
	return converted;
}

static void a_direct_name_prefers_ipv4_and_one_refused_address_spoils_it(void **state UNUSED)
{
	const struct osbpf_address targets[] = { address("fd00::1"), address("10.0.0.1"),
						 address("192.168.0.1") };
	struct osbpf_class class;

	assert_true(net_classify_name(image, "db.example", targets, 2, &class));
	assert_true(class.has_target);
	assert_memory_equal(&class.target, &targets[1], sizeof(class.target));
	assert_true(net_classify_name(image, "db.example", targets, 3, &class));
	assert_false(class.has_target);
	assert_false(net_classify_name(image, "other.example", NULL, 0, &class));
}

static void a_chain_keeps_each_record_once(void **state UNUSED)
{
	static const char expected[] = "r/a\0r/b";
	struct osbpf_chain chain = { 0 };

	chain_add(&chain, OSBPF_CHAIN_REAL, "/a");
	chain_add(&chain, OSBPF_CHAIN_REAL, "/b");
	chain_add(&chain, OSBPF_CHAIN_REAL, "/a");
	assert_int_equal(chain.length, sizeof(expected));
	assert_memory_equal(chain.text, expected, sizeof(expected));
	assert_int_equal(chain.current, 0);
}

static enum policy_verdict verdict_for(const struct osbpf_chain *chain)
{
	struct policy_identity identity = { 0 };
	struct policy_connection connection;

	chain_to_identity(chain, image, &identity);
	return evaluate_connect(image, &identity, "a.example", 443, &connection).verdict;
}

static void a_chain_that_lost_a_record_is_denied(void **state UNUSED)
{
	char long_path[OSBPF_CHAIN_SIZE] = "";
	struct osbpf_chain chain = { 0 };

	chain_add(&chain, OSBPF_CHAIN_INVOKED, "/opt/none/other");
	assert_int_equal(verdict_for(&chain), POLICY_DENY);
	chain_add(&chain, OSBPF_CHAIN_REAL, "/opt/none/other");
	assert_int_equal(verdict_for(&chain), POLICY_ALLOW);
	memset(long_path, '/', sizeof(long_path) - 1);
	chain_add(&chain, OSBPF_CHAIN_REAL, long_path);
	assert_int_equal(verdict_for(&chain), POLICY_DENY);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(real_addresses_are_redirected_only_on_ports_of_proxied_names),
		cmocka_unit_test(pages_lead_to_exact_patterns_and_then_globs),
		cmocka_unit_test(a_direct_name_prefers_ipv4_and_one_refused_address_spoils_it),
		cmocka_unit_test(a_chain_keeps_each_record_once),
		cmocka_unit_test(a_chain_that_lost_a_record_is_denied),
	};

	return cmocka_run_group_tests(tests, set_up, tear_down);
}
