/* SPDX-License-Identifier: Apache-2.0 */
/* Secrets going out (placeholders, redaction, the pinned model) and coming back (echoes). */
#include "controller/proxy/echo.h"
#include "controller/proxy/encoding.h"
#include "controller/proxy/model.h"
#include "controller/proxy/placeholder.h"
#include "controller/proxy/redactor.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SECRET "made/up+\"key\":0123456789>>>???"
#define PLACEHOLDER "openshell:resolve:env:KEY"

static struct keyring *keyring;
static struct buffer out;

static void add_credential(json_t *document, const char *provider, const char *key,
			   const char *value)
{
	json_append(document, "credentials",
		    json_pack("{s:s, s:s, s:s, s:s+}", "provider", provider, "key", key, "value",
			      value, "placeholder", "openshell:resolve:env:", key));
}

static int make_keyring(UNUSED void **state)
{
	AUTO(json_decref) json_t *document = json_object();

	add_credential(document, "bound", "KEY", SECRET);
	add_credential(document, "elsewhere", "OTHER", "tiny");
	return keyring_new(document, &keyring);
}

static int free_keyring(UNUSED void **state)
{
	keyring_unref(keyring);
	buffer_clear(&out);
	return 0;
}

static bool is_bound(UNUSED struct substitution *substitution, const struct credential *credential)
{
	return streq(credential->provider, "bound");
}

static const char *substitute(const char *text, enum placement placement)
{
	struct substitution substitution = { .keyring = keyring, .permits = is_bound };
	int err;

	buffer_clear(&out);
	err = placeholder_substitute(&substitution, text, strlen(text), placement, &out);
	return err ? strerrorname_np(-err) : buffer_text(&out);
}

static void placeholders_are_encoded_for_their_place(UNUSED void **state)
{
	assert_string_equal(substitute("Bearer " PLACEHOLDER, IN_TEXT), "Bearer " SECRET);
	assert_string_equal(substitute("/bot" PLACEHOLDER "/x", IN_PATH),
			    "/botmade%2Fup%2B%22key%22:0123456789%3E%3E%3E%3F%3F%3F/x");
	assert_string_equal(substitute("k=openshell%3Aresolve%3Aenv%3AKEY&a=1", IN_FORM),
			    "k=made%2Fup%2B%22key%22%3A0123456789%3E%3E%3E%3F%3F%3F&a=1");
	assert_string_equal(substitute("[\"" PLACEHOLDER "\"]", IN_JSON),
			    "[\"made/up+\\\"key\\\":0123456789>>>???\"]");
}

static void other_spellings_of_a_placeholder(UNUSED void **state)
{
	assert_string_equal(substitute("openshell:resolve:env:v12_KEY", IN_TEXT), SECRET);
	assert_string_equal(substitute("Bearer xoxb-OPENSHELL-RESOLVE-ENV-KEY", IN_TEXT),
			    "Bearer " SECRET);
	assert_string_equal(substitute(PLACEHOLDER "," PLACEHOLDER, IN_TEXT), SECRET "," SECRET);
	assert_string_equal(substitute("openshell:resolve:env:", IN_TEXT),
			    "openshell:resolve:env:");
	assert_string_equal(substitute(PLACEHOLDER "S", IN_TEXT), "ENOKEY");
	assert_string_equal(substitute("openshell:resolve:env:OTHER", IN_TEXT), "EACCES");
}

static void a_keyring_with_a_line_break_is_refused(UNUSED void **state)
{
	AUTO(json_decref) json_t *document = json_object();
	struct keyring *refused = NULL;

	add_credential(document, "bound", "KEY", "a\r\nX-Evil: 1");
	assert_int_equal(keyring_new(document, &refused), -EBADMSG);
}

static const char *scrub_in_pieces(const char *text, size_t first, size_t step, bool keeps_length)
{
	struct scrubber scrubber = { .echoes = keyring->echoes, .keeps_length = keeps_length };
	size_t length = strlen(text);

	buffer_clear(&out);
	scrubber_feed(&scrubber, text, first, &out);
	for (size_t at = first; at < length; at += step)
		scrubber_feed(&scrubber, text + at, MIN(step, length - at), &out);
	scrubber_flush(&scrubber, &out);
	return buffer_text(&out);
}

static void echoes_are_found_wherever_the_stream_is_cut(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ SECRET, PLACEHOLDER },
		{ "made" SECRET SECRET "made/up tiny",
		  "made" PLACEHOLDER PLACEHOLDER "made/up tiny" },
		{ "?k=made%2Fup%2B%22key%22%3A0123456789%3E%3E%3E%3F%3F%3F&",
		  "?k=" PLACEHOLDER "&" },
		{ "\"made\\/up+\\\"key\\\":0123456789>>>???\"", "\"" PLACEHOLDER "\"" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		for (size_t first = 0; first <= strlen(cases[i][0]); first++)
			for (size_t step = 1; step < 100; step += 7)
				assert_string_equal(
					scrub_in_pieces(cases[i][0], first, step, false),
					cases[i][1]);
}

static void echoes_in_base64_leave_base64(UNUSED void **state)
{
	for (size_t skipped = 0; skipped < 3; skipped++) {
		AUTO(buffer_clear) struct buffer encoded = { 0 };
		AUTO(buffer_clear) struct buffer decoded = { 0 };
		const char *plain = &"user:" SECRET " end"[skipped];

		append_base64(&encoded, plain, strlen(plain));
		scrub_in_pieces(buffer_text(&encoded), 0, 1, false);
		assert_true(append_base64_decoded(&decoded, out.data, out.length));
		assert_int_equal(decoded.length, strlen(plain));
		assert_non_null(memmem(decoded.data, decoded.length, &PLACEHOLDER[1],
				       strlen(PLACEHOLDER) - 1));
		assert_null(memmem(decoded.data, decoded.length, "0123", 4));
	}
}

static void the_length_can_be_kept(UNUSED void **state)
{
	assert_string_equal(scrub_in_pieces("<" SECRET "!", 0, 3, true), "<" PLACEHOLDER "*****!");
}

static size_t held_after(const char *text)
{
	struct scrubber scrubber = { .echoes = keyring->echoes };
	size_t held;

	scrubber_feed(&scrubber, text, strlen(text), &out);
	held = scrubber.held.length;
	scrubber_flush(&scrubber, &out);
	return held;
}

static void delay_does_not_tell_a_right_guess_from_a_wrong_one(UNUSED void **state)
{
	assert_int_equal(held_after("guess made/u"), held_after("guess made/x"));
	assert_int_equal(held_after("data: {\"text\":\"made\"}\n\n"), 0);
}

static const char *pin(const char *text)
{
	size_t length = strlen(text);
	AUTO(free) char *exact = malloc(length + !length); /* So that an overrun is seen. */

	for (size_t i = 0; i < length; i++)
		exact[i] = text[i];
	buffer_clear(&out);
	return model_pin(exact, length, "ours", &out) ? "refused" : buffer_text(&out);
}

static void the_model_is_pinned_and_the_rest_untouched(UNUSED void **state)
{
	static const char *const refused[] = {
		"",
		"[]",
		"{",
		"{\"a\":1",
		"{\"a\":\"\\\"}",
		"{\"a\":1}{}",
		"{\"a\":1/*\"*/}",
		"{a:1}",
		"{\"a\":1,",
	};

	assert_string_equal(pin(" {} "), "{\"model\":\"ours\"}");
	assert_string_equal(pin("{\"model\":\"big\", \"t\": 0.70,\"m\":[{\"model\":\"}\\\\\"}],"
				"\"mod\\u0065l\":1,\"MODEL\":2,\"models\":[3],\"s\":\"\\ud83d\"}"),
			    "{\"t\": 0.70,\"m\":[{\"model\":\"}\\\\\"}],\"s\":\"\\ud83d\","
			    "\"model\":\"ours\"}");
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_string_equal(pin(refused[i]), "refused");
}

static const char *redacted(const char *pattern, const char *text)
{
	size_t budget = REDACTION_BUDGET;
	int err;

	buffer_clear(&out);
	append_text(&out, text);
	err = redact(pattern, &out, &budget);
	return err ? strerrorname_np(-err) : buffer_text(&out);
}

static void redaction_copes_with_any_bytes_and_any_pattern(UNUSED void **state)
{
	char long_run[100000] = { 0 };

	assert_string_equal(redacted("\\d", "1a2"), "[REDACTED]a[REDACTED]");
	assert_string_equal(redacted("x*", "axa"), "a[REDACTED]a");
	assert_string_equal(redacted("caf.", "\xff caf\u00e9 caf\xc3"), "\xff [REDACTED] caf\xc3");
	assert_string_equal(redacted("a", ""), "");
	assert_string_equal(redacted("(", "a"), "EINVAL");
	assert_string_equal(redacted("(a+)+$", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa!"),
			    "E2BIG");

	memset(long_run, 'a', sizeof(long_run) - 1);
	assert_int_equal(strlen(redacted("a", long_run)), strlen(long_run) * strlen("[REDACTED]"));
	assert_string_equal(redacted("[a-z]+\\d", long_run), "E2BIG");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(placeholders_are_encoded_for_their_place),
		cmocka_unit_test(other_spellings_of_a_placeholder),
		cmocka_unit_test(a_keyring_with_a_line_break_is_refused),
		cmocka_unit_test(echoes_are_found_wherever_the_stream_is_cut),
		cmocka_unit_test(echoes_in_base64_leave_base64),
		cmocka_unit_test(the_length_can_be_kept),
		cmocka_unit_test(delay_does_not_tell_a_right_guess_from_a_wrong_one),
		cmocka_unit_test(redaction_copes_with_any_bytes_and_any_pattern),
		cmocka_unit_test(the_model_is_pinned_and_the_rest_untouched),
	};

	return cmocka_run_group_tests(tests, make_keyring, free_keyring);
}
