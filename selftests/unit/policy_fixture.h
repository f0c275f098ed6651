/* SPDX-License-Identifier: Apache-2.0 */
/* Compiling and questioning policies from text, in a root directory that the test owns. */
#pragma once

#include "policy-compiler/question.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* One rule `r` for /usr/bin/curl, with these endpoints. */
#define POLICY_WITH(endpoints)                                                                     \
	"network_policies: {r: {binaries: [{path: /usr/bin/curl}], endpoints: [" endpoints "]}}"
#define POLICY_API(fields) POLICY_WITH("{host: api.example, port: 443, " fields "}")

struct policy_fixture {
	char root[sizeof("/tmp/osbpf-policy-XXXXXX")];
	/* The home is /home/me and the working directory /work; a test may change anything. */
	struct policy_context context;
	struct diagnostics diagnostics;
	struct image *image;
	struct arena arena;
	struct answer answer; /* the last one */
};

extern struct policy_fixture fixture;

int policy_fixture_set_up(void **state);
int policy_fixture_tear_down(void **state);

#define POLICY_TEST(test)                                                                          \
	cmocka_unit_test_setup_teardown(test, policy_fixture_set_up, policy_fixture_tear_down)

/* Below the root. A path that ends in a slash is a directory; parents are made as needed. */
void fixture_create(const char *path, mode_t mode);
void fixture_link(const char *path, const char *target);

/* These replace fixture.image and fixture.diagnostics. A lone text is named p.yaml. */
int fixture_try_sources(const struct policy_source *sources, size_t count);
int fixture_try(const char *text);
const struct image *fixture_compile(const char *text);

struct policy_source fixture_source(enum source_kind kind, const char *name, const char *text);

/* How many diagnostics have these words. */
size_t fixture_said(const char *words);
void fixture_assert_refused(const char *text, const char *words);

enum policy_verdict fixture_ask(struct question question);

/* As /usr/bin/curl. A URL that is only a target is on https://api.example. */
enum policy_verdict fixture_connect(const char *authority, const char *resolves_to);
enum policy_verdict fixture_request(const char *method, const char *url, const char *body);
enum policy_verdict fixture_file(enum question_kind kind, const char *path);

#define assert_allowed(verdict) assert_int_equal(verdict, POLICY_ALLOW)
#define assert_denied(verdict) assert_int_equal(verdict, POLICY_DENY)

/* A seeded generator, the same everywhere. */
uint32_t fixture_random(uint64_t *seed, uint32_t bound);
#define FIXTURE_PICK(seed, ...)                                                                    \
	({                                                                                         \
		static const char *const options_[] = { __VA_ARGS__ };                             \
		options_[fixture_random(seed, ARRAY_SIZE(options_))];                              \
	})
