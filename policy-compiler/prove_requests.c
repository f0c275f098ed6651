// SPDX-License-Identifier: Apache-2.0
/* Requests on one connection: classes of paths, methods and queries. */
#include "policy-compiler/prover.h"

#include <ctype.h>

#define BAD_ESCAPE "%zz"
/* Leaves the canonical path as it is, but counts as an encoded slash. */
#define HIDDEN_ENCODED_SLASH ";%2F"

typedef VECTOR(char) char_vector;

void prover_track_indexes(const struct prover *prover, enum index_key key, track_vector *tracks)
{
	SIDE_FOREACH(side) {
		const struct image *image = prover->images[side];

		SPAN_FOREACH(host, image->words, prover->connections[side].hosts)
			SPAN_FOREACH(start, image->words, image->hosts[*host].index)
				vector_push(tracks,
					    (struct track){ image->request_cells,
							    automaton_step(image->request_cells,
									   *start, key) });
	}
}

static bool add_method(struct prover *prover, const char *method)
{
	VECTOR_FOREACH(known, &prover->methods)
		if (streq(*known, method))
			return false;
	vector_push(&prover->methods, method);
	return true;
}

/* Those that protocols single out, those that rules name, and one that none does. */
static void list_methods(struct prover *prover)
{
	static const char *const usual[] = { "GET", "POST", "DELETE" };
	const char *other = "PROPFIND";

	for (size_t i = 0; i < ARRAY_SIZE(usual); i++)
		add_method(prover, usual[i]);
	SIDE_FOREACH(side) {
		const struct image *image = prover->images[side];

		VECTOR_FOREACH(id, &prover->endpoints[side])
			SPAN_FOREACH(matcher, image->matchers, image->endpoints[*id].matchers)
				SPAN_FOREACH(method, image->words, matcher->methods)
					if (matcher->kind == MATCHER_HTTP)
						add_method(prover, image_text(image, *method));
	}
	while (!add_method(prover, other))
		other = arena_format(prover->arena, "X%s", other);
}

static bool list_paths(struct prover *prover)
{
	AUTO(free) track_vector tracks = { 0 };

	prover_track_indexes(prover, INDEX_SELECTOR, &tracks);
	prover_track_indexes(prover, INDEX_PATH, &tracks);
	SIDE_FOREACH(side) {
		const struct image *image = prover->images[side];

		VECTOR_FOREACH(id, &prover->endpoints[side]) {
			const struct image_endpoint *endpoint = &image->endpoints[*id];

			if (!endpoint->selector)
				continue;
			vector_push(&tracks, (struct track){ image->request_cells,
							     endpoint->allows_within });
			vector_push(&tracks, (struct track){ image->request_cells,
							     endpoint->denies_within });
		}
	}
	return !explore(&tracks, GRAMMAR_TARGET, &prover->steps, prover->arena, &prover->paths);
}

static void append(char_vector *text, const char *more)
{
	for (; *more; more++)
		vector_push(text, *more);
}

static void append_encoded(char_vector *text, const char *more)
{
	for (; *more; more++) {
		char escape[sizeof("%HH")] = { *more };

		if (!isascii(*more) || (!isalnum(*more) && !strchr("-._~/", *more)))
			snprintf(escape, sizeof(escape), "%%%02X", (unsigned char)*more);
		append(text, escape);
	}
}

static void append_query(char_vector *url, const choice_vector *choices, const char *unclear)
{
	const char *separator = "?";

	VECTOR_FOREACH(choice, choices) {
		for (const struct value_set *set = choice->sets[choice->current]; set;
		     set = set->others) {
			append(url, MOVE_LEAVING(separator, "&"));
			append_encoded(url, choice->key);
			append(url, "=");
			(set->value == unclear ? append : append_encoded)(url, set->value);
		}
	}
}

static bool is_read(const struct policy_connection *connection)
{
	return connection->stream == STREAM_SNIFF && connection->route == ROUTE_PROXY;
}

static bool prove_request(struct prover *prover, const struct policy_request *request)
{
	struct decision decisions[SIDES] = { [CANDIDATE].verdict = POLICY_ALLOW };

	if (!prover_spend(prover, SIDES * DECISION_COST))
		return true;
	if (is_read(&prover->connections[CANDIDATE]))
		decisions[CANDIDATE] = evaluate_request(&prover->connections[CANDIDATE], request);
	if (decisions[CANDIDATE].verdict == POLICY_DENY)
		return false;
	decisions[BOUNDARY] = evaluate_request(&prover->connections[BOUNDARY], request);
	prover->question.method = request->method;
	if (decisions[BOUNDARY].needs_operations ||
	    (decisions[BOUNDARY].verdict == POLICY_DENY && decisions[CANDIDATE].needs_operations))
		return prove_operations(prover, request, decisions);
	return decisions[BOUNDARY].verdict == POLICY_DENY &&
	       prover_offer(prover, &prover->question);
}

static bool prove_target(struct prover *prover, const char *text)
{
	struct target target;

	if (target_parse(&target, text, strlen(text)))
		return prover_doubt(prover, "a rule for %s tells apart paths too long to try",
				    prover->authority);
	VECTOR_FOREACH(method, &prover->methods)
		if (prove_request(prover, &(struct policy_request){ *method, &target, false }) ||
		    prove_request(prover, &(struct policy_request){ *method, &target, true }))
			return true;
	return false;
}

static bool prove_path(struct prover *prover, const char *path, const char *suffix)
{
	AUTO(arena_clear) struct arena arena = { 0 };
	AUTO(free) choice_vector choices = { 0 };
	AUTO(free) test_vector tests = { 0 };
	AUTO(free) char_vector url = { 0 };
	const char *unclear = BAD_ESCAPE;

	prover_collect_conditions(prover, INDEX_PATH, path, &tests);
	if (prover_make_choices(prover, &tests, GRAMMAR_TEXT, unclear, &arena, &choices))
		return true;
	do {
		uint32_t origin_length;

		url.count = 0;
		append(&url, "https://");
		append(&url, prover->authority);
		origin_length = url.count;
		append(&url, path);
		append(&url, suffix);
		append_query(&url, &choices, unclear);
		vector_push(&url, '\0');
		prover->question.subject = url.items;
		if (prove_target(prover, url.items + origin_length))
			return true;
	} while (choices_advance(&choices));
	return false;
}

static bool allows_encoded_slash(const struct prover *prover)
{
	VECTOR_FOREACH(id, &prover->endpoints[CANDIDATE])
		if (prover->images[CANDIDATE]->endpoints[*id].allow_encoded_slash)
			return true;
	return false;
}

bool prove_requests(struct prover *prover)
{
	const struct policy_connection *ours = &prover->connections[CANDIDATE];

	if (!prover->paths.count) {
		list_methods(prover);
		if (list_paths(prover))
			return true;
	}
	prover->question.kind = QUESTION_REQUEST;
	VECTOR_FOREACH(path, &prover->paths)
		if (prove_path(prover, *path, ""))
			return true;
	if (allows_encoded_slash(prover))
		VECTOR_FOREACH(path, &prover->paths)
			if (prove_path(prover, *path, HIDDEN_ENCODED_SLASH))
				return true;

	if (!is_read(ours)) {
		prover->question.method = "GET";
		prover->question.subject =
			arena_format(prover->arena, "https://%s/%s", prover->authority, BAD_ESCAPE);
		return prover_offer(prover, &prover->question);
	}
	if (!ours->inspected && prover->connections[BOUNDARY].inspected)
		prover_doubt(
			prover,
			"only the candidate relays bytes that are not HTTP to %s; give it `protocol: rest`",
			prover->authority);
	return false;
}
