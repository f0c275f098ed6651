// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/file_tables.h"

#include "selftests/unit/policy_fixture.h"

#define MANY_RULES 250

static struct osbpf_file_page *pages;
static uint32_t page_count;

static void build(const char *policy)
{
	struct failure failure;

	free(MOVE(pages));
	assert_int_equal(file_tables_build(fixture_compile(policy), &failure, &pages, &page_count),
			 0);
}

static const struct osbpf_file_edge *follow(uint16_t node, const char *text, size_t length)
{
	uint64_t piece = 0, hash;

	memcpy(&piece, text, MIN(length, sizeof(piece)));
	hash = osbpf_edge_hash(pages->header.multiplier, node, piece);
	for (int probe = 0; probe < 2; probe++) {
		const struct osbpf_file_edge *edge =
			&pages[osbpf_edge_page(hash, pages->header.page_mask)]
				 .edges[osbpf_edge_slot(hash)];

		if (edge->from == node && memcmp(edge->name, &piece, sizeof(piece)) == 0)
			return edge;
		hash = osbpf_edge_rehash(pages->header.multiplier, hash);
	}
	return NULL;
}

/* Of a path that the trie must hold. */
static struct osbpf_rights rights_of(const char *path)
{
	const struct osbpf_file_edge *edge = &(struct osbpf_file_edge){ .to = OSBPF_ROOT_NODE };

	for (size_t length; *path++; path += length) {
		length = strcspn(path, "/");
		for (size_t done = 0; done <= length; done += sizeof(uint64_t)) {
			edge = follow(edge->to, path + done, length - done);
			assert_non_null(edge);
		}
	}
	return edge->rights;
}

static void test_a_name_knows_what_is_above_and_below_it(void **state UNUSED)
{
	const uint8_t writable = OSBPF_RIGHT_READ | OSBPF_RIGHT_WRITE;

	fixture_create("/data/repository/hooks/", 0755);
	fixture_create("/data/plain/inner/", 0755);
	build("{version: 1, filesystem_policy: {read_write: [/data, /data/plain/inner],"
	      " read_only: [/data/repository/hooks]}}");

	assert_true(pages->header.is_quick);
	assert_int_equal(rights_of("/data").run, writable | OSBPF_RIGHT_FIXED | OSBPF_RIGHT_MIXED);
	assert_int_equal(rights_of("/data/repository").run, writable | OSBPF_RIGHT_MIXED);
	assert_int_equal(rights_of("/data/plain").run, writable);
	assert_int_equal(rights_of("/data/repository/hooks").run,
			 OSBPF_RIGHT_READ | OSBPF_RIGHT_GUARDED);
}

static void test_attached_processes_get_no_private_directory(void **state UNUSED)
{
	build("version: 1");

	assert_true(rights_of("/tmp").run & OSBPF_RIGHT_WRITE);
	assert_false(rights_of("/tmp").attached & (OSBPF_RIGHT_READ | OSBPF_RIGHT_WRITE));
}

static void test_many_long_rules_spread_over_pages(void **state UNUSED)
{
	AUTO(free) char *policy = NULL;
	char path[64];
	size_t size;
	FILE *text = open_memstream(&policy, &size);

	fputs("version: 1\nfilesystem_policy:\n  read_only:\n", text);
	for (int i = 0; i < MANY_RULES; i++)
		fprintf(text, "  - /data/%d/a-name-of-several-pieces\n", i);
	fclose(text);
	build(policy);

	assert_true(page_count > 1);
	assert_false(pages->header.is_quick);
	for (int i = 0; i < MANY_RULES; i++) {
		snprintf(path, sizeof(path), "/data/%d/a-name-of-several-pieces", i);
		assert_true(rights_of(path).run & OSBPF_RIGHT_READ);
		*strrchr(path, '/') = '\0';
		assert_false(rights_of(path).run & OSBPF_RIGHT_READ);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		POLICY_TEST(test_a_name_knows_what_is_above_and_below_it),
		POLICY_TEST(test_attached_processes_get_no_private_directory),
		POLICY_TEST(test_many_long_rules_spread_over_pages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
