// SPDX-License-Identifier: Apache-2.0
/*
 * A policy or a provider profile compiles, or is refused in words that are safe to print. The same
 * holds with a byte-order mark and CRLF. No policy exceeds itself, and if a line of `====` starts a
 * boundary, the evaluator agrees with the prover's counterexample.
 */
#include "policy-compiler/file_tables.h"
#include "policy-compiler/net_tables.h"
#include "policy-compiler/profile.h"
#include "policy-compiler/prove.h"
#include "selftests/fuzz/fuzz.h"
#include "selftests/unit/policy_fixture.h"

#include <ctype.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define PROOF_STEPS 200000

static void remove_root(void)
{
	policy_fixture_tear_down(NULL);
}

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	policy_fixture_set_up(NULL);
	fixture_create("/data/table", 0644);
	fixture_link("/work/link", "/data");
	fixture_link("/data/loop", "loop");
	fixture_link("/bin", "usr/bin");
	fixture.context.lint = true;
	return atexit(remove_root);
}

static void check_diagnostics(int err, const struct diagnostics *diagnostics)
{
	require(err == (diagnostics->totals[SEVERITY_ERROR] ? -EINVAL : 0));
	for (size_t i = 0; i < diagnostics->count; i++)
		require(is_printable(diagnostics->items[i].text));
}

static bool is_profile(struct input text)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	AUTO(profile_free) struct profile *profile = NULL;

	check_diagnostics(profile_parse("p.yaml", text.data, text.size, &diagnostics, &profile),
			  &diagnostics);
	for (size_t i = 0; profile && i < profile->credential_count; i++)
		NODE_FOREACH(variable, profile->credentials[i].variables)
			require(*variable->text && !strchr(variable->text, '='));
	reached_if(profile, "profile");
	return profile;
}

/* NULL if it is refused. */
static struct image *compile(struct input text)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	struct policy_source source = { .name = "p.yaml", .text = text.data, .size = text.size };
	struct image *image = NULL;

	if (is_profile(text)) {
		source.kind = SOURCE_RULE;
		source.rule_key = PROVIDER_RULE_PREFIX "p";
		source.provider = "p";
	}
	check_diagnostics(policy_compile(&source, 1, &fixture.context, &diagnostics, &image),
			  &diagnostics);
	return image;
}

static void check_as_saved_on_windows(struct input text, const struct image *image)
{
	AUTO(buffer_clear) struct buffer saved = {};
	AUTO(image_unref) struct image *other = NULL;

	append_text(&saved, BYTE_ORDER_MARK);
	for (size_t i = 0; i < text.size; i++) {
		if (text.data[i] == '\r' || !isascii(text.data[i]))
			return;
		append_text(&saved, text.data[i] == '\n' ? "\r" : "");
		buffer_append(&saved, &text.data[i], 1);
	}
	other = compile(INPUT(saved.data, saved.length));
	require(other && other->text_size == image->text_size);
	require(memcmp(other->texts, image->texts, image->text_size) == 0);
	require(other->grant_count == image->grant_count && image_same_files(other, image));
}

static void check_tables(const struct image *image)
{
	AUTO(net_tables_clear) struct net_tables tables = {};
	AUTO(free) struct osbpf_file_page *pages = NULL;
	AUTO(image_unref) struct image *mapped = NULL;
	struct failure failure;
	uint32_t count;

	require(image_map(image->fd, &mapped) == 0);
	require(net_tables_build(mapped, 1, &tables) == 0);
	require(file_tables_build(mapped, &failure, &pages, &count) == 0);
}

static enum policy_verdict ask(const struct question *question, const struct image *image)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	AUTO(arena_clear) struct arena arena = {};
	AUTO(view_close) struct view view = {};
	struct answer answer;

	require(view_open(&view, &fixture.context, &arena, &diagnostics) == 0);
	require(question_ask(question, image, &view, &answer) == 0);
	return answer.decision.verdict;
}

static void check_proof(const struct image *candidate, const struct image *boundary)
{
	AUTO(proof_clear) struct proof proof = { .steps_max = PROOF_STEPS };

	if (policy_prove(candidate, boundary, &fixture.context, &proof) != PROOF_EXCEEDS)
		return;
	require(candidate != boundary);
	if (proof.counterexample.kind != QUESTION_NONE) {
		reached_if(proof.counterexample.kind == QUESTION_REQUEST, "counterexample");
		require(ask(&proof.counterexample, candidate) != POLICY_DENY);
		require(ask(&proof.counterexample, boundary) == POLICY_DENY);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input rest = INPUT(data, size), text = input_until(&rest, "\n====\n");
	AUTO(image_unref) struct image *image = compile(text);
	AUTO(image_unref) struct image *boundary = image && rest.size ? compile(rest) : NULL;

	if (!image)
		return 0;
	check_as_saved_on_windows(text, image);
	check_tables(image);
	check_proof(image, boundary ?: image);
	return 0;
}
