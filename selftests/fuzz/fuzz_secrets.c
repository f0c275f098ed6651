// SPDX-License-Identifier: Apache-2.0
/*
 * A secret that is put in for its placeholder, in any encoding, is taken out again however the echo
 * is cut up; and a pinned model is the only one that a server can see. The input is the size of
 * each piece, a line with the secret, and the text.
 */
#include "controller/proxy/echo.h"
#include "controller/proxy/model.h"
#include "controller/proxy/placeholder.h"
#include "policy-compiler/body.h"
#include "selftests/fuzz/fuzz.h"

#include <ctype.h>

#define PLACEHOLDER "openshell:resolve:env:KEY"
/* No secret has this byte, so a replacement cannot spell one. */
#define REPLACEMENT "\n"

static bool permit(UNUSED struct substitution *substitution,
		   UNUSED const struct credential *credential)
{
	return true;
}

static void check_scrubbing(const char *secret, const struct buffer *echo, size_t piece_size)
{
	struct echoes *echoes = echoes_new();

	echoes_add_secret(echoes, secret, REPLACEMENT);
	for (int keeps_length = false; keeps_length <= true; keeps_length++) {
		struct scrubber scrubber = { echoes, keeps_length };
		AUTO(buffer_clear) struct buffer whole = {}, pieces = {};

		buffer_append(&whole, echo->data, echo->length);
		echoes_scrub(echoes, &whole, keeps_length);
		for (struct input rest = INPUT(echo->data, echo->length); rest.size;) {
			struct input piece = input_take(&rest, piece_size);

			scrubber_feed(&scrubber, piece.data, piece.size, &pieces);
		}
		scrubber_flush(&scrubber, &pieces);
		require(same_bytes(&whole, &pieces));
		require(keeps_length ? whole.length == echo->length
				     : !memmem(buffer_text(&whole), whole.length, secret,
					       strlen(secret)));
	}
	echoes_free(echoes);
}

/* Alone in its place, the secret decodes to itself and is found again. */
static void check_encoding(struct substitution *substitution, const char *secret,
			   enum placement placement)
{
	AUTO(buffer_clear) struct buffer text = {}, decoded = {};
	AUTO(json_decref) json_t *string = NULL;

	append_text(&text, placement == IN_JSON ? "\"" : "");
	require(placeholder_substitute(substitution, PLACEHOLDER, strlen(PLACEHOLDER), placement,
				       &text) == 0);
	require(echoes_occur(substitution->keyring->echoes, text.data, text.length));
	if (placement == IN_JSON) {
		append_text(&text, "\"");
		string = json_loadb(text.data, text.length, JSON_DECODE_ANY, NULL);
		require(string && streq(json_string_value(string), secret));
	} else if (placement != IN_TEXT) {
		append_percent_decoded(&decoded, text.data, text.length, placement == IN_FORM);
		require(streq(buffer_text(&decoded), secret) &&
			!strpbrk(buffer_text(&text), "/?&=;# "));
	}
}

static void check_secret(const char *secret, struct input text, size_t piece_size)
{
	AUTO(json_decref)
	json_t *document = json_pack("{s[{ss ss ss ss}]}", "credentials", "provider", "p", "key",
				     "KEY", "value", secret, "placeholder", PLACEHOLDER);
	struct substitution substitution = { .permits = permit };
	struct keyring *keyring;

	/* The controller takes no secret with a control character. */
	for (const char *at = secret; *at; at++)
		if (iscntrl((unsigned char)*at))
			return;
	if (!document || strlen(secret) < ECHO_SECRET_MIN || keyring_new(document, &keyring))
		return;
	substitution.keyring = keyring;
	for (enum placement placement = IN_TEXT; placement <= IN_JSON; placement++) {
		AUTO(buffer_clear) struct buffer sent = {};

		check_encoding(&substitution, secret, placement);
		if (placeholder_substitute(&substitution, text.data, text.size, placement, &sent) ==
		    0)
			check_scrubbing(secret, &sent, piece_size);
	}
	keyring_unref(keyring);
}

static bool chooses_model(const char *key)
{
	return body_key_folds_to(key, "model") || body_key_folds_to(key, "models");
}

static void check_pinning(struct input body)
{
	AUTO(json_decref) json_t *before = json_loadb(body.data, body.size, 0, NULL), *after = NULL;
	AUTO(buffer_clear) struct buffer pinned = {};
	const char *key;
	json_t *value;

	if (model_pin(body.data, body.size, "pinned", &pinned)) {
		require(!json_is_object(before));
		return;
	}
	after = json_loadb(pinned.data, pinned.length, 0, NULL);
	require(after ? streq(json_get_string(after, "model") ?: "", "pinned") : !before);
	json_object_foreach(after, key, value)
		require(streq(key, "model") || !chooses_model(key));
	json_object_foreach(before, key, value)
		require(chooses_model(key) || json_equal(value, json_object_get(after, key)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = INPUT(data, size);
	size_t piece_size = input_byte(&input) ?: 1;
	AUTO(free) char *secret = input_string(&input, "\n");

	check_secret(secret, input, piece_size);
	check_pinning(input);
	return 0;
}
