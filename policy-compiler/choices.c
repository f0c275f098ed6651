// SPDX-License-Identifier: Apache-2.0
/*
 * Classes of query parameters, tool arguments and GraphQL fields: keys that may have several
 * values.
 *
 * A set's signature has a byte for each test, which is 1 while an allow is met or a deny is not.
 * Joining two sets ANDs them. One value is enough to meet a deny, and meeting the candidate's never
 * helps, so a value is added to a set only if it makes some allow fail.
 */
#include "policy-compiler/prover.h"

typedef VECTOR(const struct value_set *) set_vector;

void prover_collect_conditions(const struct prover *prover, enum index_key key, const char *text,
			       test_vector *tests)
{
	SIDE_FOREACH(side) {
		const struct image *image = prover->images[side];
		struct index_search search = { .connection = &prover->connections[side],
					       .key = key,
					       .text = text,
					       .length = strlen(text) };
		uint32_t id;

		while (index_search_next(&search, &id)) {
			const struct image_matcher *matcher = &image->matchers[id];

			if (!endpoint_applies(search.connection,
					      &image->endpoints[matcher->endpoint], false))
				continue;
			SPAN_FOREACH(condition, image->conditions, matcher->conditions)
				vector_push(tests, (struct value_test){
							   image_text(image, condition->key),
							   { image->request_cells,
							     condition->values.start },
							   matcher->denies,
						   });
		}
	}
}

struct closure {
	const struct value_test *tests;
	uint32_t count;
	struct arena *arena;
	struct interner signatures; /* of the sets after the first */
	set_vector sets;
	VECTOR(uint8_t) signature;
};

static void closure_clear_at_scope_end(struct closure *closure)
{
	interner_clear(&closure->signatures);
	free(closure->sets.items);
	free(closure->signature.items);
}

static void keep_if_new(struct closure *closure, const char *value, const struct value_set *others)
{
	struct value_set set = { value, others };
	uint32_t id;

	if (intern_new(&closure->signatures, closure->signature.items, closure->count, &id))
		vector_push(&closure->sets, arena_copy(closure->arena, &set, sizeof(set)));
}

static void add_single(struct closure *closure, const char *value, bool unclear)
{
	for (uint32_t i = 0; i < closure->count; i++) {
		struct track track = closure->tests[i].track;
		uint32_t state = automaton_run(track.cells, track.state, value, strlen(value));

		closure->signature.items[i] = !unclear && !automaton_accept(&track.cells[state]) ==
								  closure->tests[i].denies;
	}
	keep_if_new(closure, value, NULL);
}

static void add_union(struct closure *closure, uint32_t set, uint32_t single)
{
	const uint8_t *before = interner_key(&closure->signatures, set);
	const uint8_t *added = interner_key(&closure->signatures, single);
	bool fails_an_allow = false;

	for (uint32_t i = 0; i < closure->count; i++) {
		closure->signature.items[i] = before[i] & added[i];
		fails_an_allow |= !closure->tests[i].denies && before[i] && !added[i];
	}
	if (fails_an_allow)
		keep_if_new(closure, closure->sets.items[single + 1]->value,
			    closure->sets.items[set + 1]);
}

static bool make_choice(struct prover *prover, struct closure *closure, enum grammar grammar,
			const char *unclear)
{
	AUTO(free) track_vector tracks = { 0 };
	AUTO(free) text_vector values = { 0 };
	uint32_t singles;

	for (uint32_t i = 0; i < closure->count; i++)
		vector_push(&tracks, closure->tests[i].track);
	if (!explore(&tracks, grammar, &prover->steps, closure->arena, &values))
		return true;
	vector_reserve(&closure->signature, closure->count);
	vector_push(&closure->sets, NULL);
	VECTOR_FOREACH(value, &values)
		add_single(closure, *value, false);
	singles = closure->signatures.keys.count;
	for (uint32_t set = 0; set < closure->signatures.keys.count; set++) {
		if (!prover_spend(prover, (uint64_t)singles * (closure->count + DECISION_COST)))
			return true;
		for (uint32_t single = 0; single < singles; single++)
			add_union(closure, set, single);
	}
	if (unclear)
		add_single(closure, unclear, true);
	return false;
}

static int compare_keys(const void *a, const void *b)
{
	return strcmp(((const struct value_test *)a)->key, ((const struct value_test *)b)->key);
}

bool prover_make_choices(struct prover *prover, test_vector *tests, enum grammar grammar,
			 const char *unclear, struct arena *arena, choice_vector *choices)
{
	vector_sort(tests, compare_keys);
	for (uint32_t i = 0; i < tests->count;) {
		AUTO(closure_clear)
		struct closure closure = { .tests = &tests->items[i], .arena = arena };

		for (; i < tests->count && streq(tests->items[i].key, closure.tests->key); i++)
			closure.count++;
		if (make_choice(prover, &closure, grammar, unclear))
			return true;
		vector_push(choices,
			    (struct choice){
				    .key = closure.tests->key,
				    .sets = arena_copy(arena, closure.sets.items,
						       closure.sets.count *
							       sizeof(const struct value_set *)),
				    .count = closure.sets.count,
			    });
	}
	return false;
}

bool choices_advance(choice_vector *choices)
{
	VECTOR_FOREACH(choice, choices) {
		if (++choice->current < choice->count)
			return true;
		choice->current = 0;
	}
	return false;
}
