// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/explore.h"

#include "policy-compiler/target.h"

#include <ctype.h>

#define REJECTED UINT32_MAX
/* What remembering a state costs beside stepping to it, for each track; this bounds memory. */
#define STATE_COST 64U
/* What looking at all of its bytes costs. */
#define SCAN_COST 32U
#define DELETE_CHARACTER 0x7f

/* A grammar's state: how the current segment or label has begun, and for targets two things more.
 */
enum phase {
	PHASE_START,
	PHASE_EMPTY,
	PHASE_DOT,
	PHASE_DOT_DOT,
	PHASE_OTHER,
	PHASE_AFTER_ENCODED_SLASH,
};

#define PHASE_MASK 0x7U
#define SAW_ENCODED_SLASH 0x8U
#define IN_ESCAPE 0x10U
#define HAS_FIRST_DIGIT 0x20U
#define FIRST_DIGIT_SHIFT 8

struct origin {
	uint32_t parent;
	uint8_t byte;
};

static bool is_dots(uint32_t phase)
{
	return phase == PHASE_DOT || phase == PHASE_DOT_DOT;
}

static uint32_t within_segment(uint32_t phase, unsigned char byte)
{
	if (byte != '.' || phase == PHASE_DOT_DOT || phase == PHASE_OTHER)
		return PHASE_OTHER;
	return phase == PHASE_DOT ? PHASE_DOT_DOT : PHASE_DOT;
}

static uint32_t step_path(uint32_t phase, unsigned char byte)
{
	if (byte == '/')
		return phase == PHASE_EMPTY || is_dots(phase) ? REJECTED : PHASE_EMPTY;
	return phase == PHASE_START ? REJECTED : within_segment(phase, byte);
}

static uint32_t step_escape(uint32_t state, unsigned char byte)
{
	char escape[] = { '%', (char)(state >> FIRST_DIGIT_SHIFT), (char)byte },
	     spelling[sizeof(escape)];
	int decoded = percent_decode(escape, sizeof(escape));

	if (!isxdigit(byte) || islower(byte))
		return REJECTED;
	if (!(state & HAS_FIRST_DIGIT))
		return state | HAS_FIRST_DIGIT | (uint32_t)byte << FIRST_DIGIT_SHIFT;
	if (decoded < ' ' || decoded == DELETE_CHARACTER ||
	    target_encode_byte(spelling, (unsigned char)decoded) == 1)
		return REJECTED;
	if (decoded != '/')
		return (state & SAW_ENCODED_SLASH) | PHASE_OTHER;
	return is_dots(state & PHASE_MASK) ? REJECTED
					   : SAW_ENCODED_SLASH | PHASE_AFTER_ENCODED_SLASH;
}

static uint32_t step_target(uint32_t state, unsigned char byte)
{
	char spelling[sizeof("%HH")];

	if (state & IN_ESCAPE)
		return step_escape(state, byte);
	/* All that an escape needs to know of its segment is whether it follows dots. */
	if (byte == '%' && state != PHASE_START)
		return (state & SAW_ENCODED_SLASH) | IN_ESCAPE |
		       (is_dots(state & PHASE_MASK) ? PHASE_DOT : PHASE_OTHER);
	if (byte == ';' || (byte != '/' && target_encode_byte(spelling, byte) != 1))
		return REJECTED;
	return step_path(state & PHASE_MASK, byte) | (state & SAW_ENCODED_SLASH);
}

static uint32_t step_grammar(enum grammar grammar, uint32_t state, unsigned char byte)
{
	bool is_word = isascii(byte) && (isalnum(byte) || byte == '_');

	switch (grammar) {
	case GRAMMAR_TEXT:
		return PHASE_START;
	case GRAMMAR_METHOD:
		return PHASE_OTHER;
	case GRAMMAR_ARGUMENT:
		if (byte == '/')
			return state == PHASE_DOT_DOT ? REJECTED : PHASE_START;
		return within_segment(state, byte);
	case GRAMMAR_HOST:
		if (byte == '.')
			return state == PHASE_OTHER ? PHASE_START : REJECTED;
		return (is_word && !isupper(byte)) || byte == '-' ? PHASE_OTHER : REJECTED;
	case GRAMMAR_FILE:
		return step_path(state, byte);
	case GRAMMAR_TARGET:
		return step_target(state, byte);
	case GRAMMAR_GRAPHQL_NAME:
		return is_word && (state == PHASE_OTHER || !isdigit(byte)) ? PHASE_OTHER : REJECTED;
	case GRAMMAR_TOOL_NAME:
		return is_word || byte == '.' || byte == '-' ? PHASE_OTHER : REJECTED;
	}
	return REJECTED;
}

static bool may_end(enum grammar grammar, uint32_t state)
{
	if (grammar == GRAMMAR_TEXT || grammar == GRAMMAR_ARGUMENT)
		return state != PHASE_DOT_DOT;
	if (grammar == GRAMMAR_TARGET)
		return state != PHASE_START && !(state & IN_ESCAPE) && !is_dots(state & PHASE_MASK);
	return state == PHASE_OTHER;
}

/* Every byte but NUL, the most readable first. */
static unsigned char nth_byte(unsigned int index)
{
	return (unsigned char)((index + 'a' - 1) % UINT8_MAX + 1);
}

static const char *spell(const struct origin *origins, uint32_t id, struct arena *arena)
{
	AUTO(free) VECTOR(char) text = { 0 };

	vector_reserve(&text, 1);
	for (; id; id = origins[id].parent)
		vector_push(&text, (char)origins[id].byte);
	for (uint32_t i = 0; i < text.count / 2; i++)
		text.items[i] = MOVE_LEAVING(text.items[text.count - 1 - i], text.items[i]);
	return arena_text(arena, text.items, text.count);
}

/* A product state is the grammar's state, then each track's. */
struct search {
	const track_vector *tracks;
	enum grammar grammar;
	size_t size;
	uint32_t *current, *next;
	struct interner states, answers;
	VECTOR(struct origin) origins;
};

static void search_clear_at_scope_end(struct search *search)
{
	interner_clear(&search->states);
	interner_clear(&search->answers);
	free(search->origins.items);
}

static bool answers_anew(struct search *search)
{
	uint32_t id;

	search->next[0] = search->current[0] & SAW_ENCODED_SLASH;
	for (uint32_t i = 0; i < search->tracks->count; i++)
		search->next[i + 1] =
			automaton_accept(&search->tracks->items[i].cells[search->current[i + 1]]);
	return intern_new(&search->answers, search->next, search->size, &id);
}

/* Marks the bytes on which some track leaves its default way. */
static void find_own_edges(const struct search *search, bool own[UINT8_MAX + 1])
{
	for (uint32_t i = 0; i < search->tracks->count; i++) {
		uint32_t state = search->current[i + 1];
		const struct automaton_cell *edges =
			&search->tracks->items[i].cells[automaton_edge(state, 0)];

		for (uint32_t byte = 0; state != AUTOMATON_DEAD && byte <= UINT8_MAX; byte++)
			own[byte] |= edges[byte].label == byte;
	}
}

/* Returns what it cost. */
static uint64_t expand(struct search *search, uint32_t parent)
{
	bool own[UINT8_MAX + 1] = { 0 };
	uint32_t id, default_phase = REJECTED;
	uint64_t cost = SCAN_COST;

	find_own_edges(search, own);
	for (unsigned int index = 0; index < UINT8_MAX; index++) {
		unsigned char byte = nth_byte(index);

		search->next[0] = step_grammar(search->grammar, search->current[0], byte);
		/* Most bytes lead where the last such byte did. */
		if (search->next[0] == REJECTED ||
		    (!own[byte] && MOVE_LEAVING(default_phase, search->next[0]) == search->next[0]))
			continue;
		for (uint32_t i = 0; i < search->tracks->count; i++)
			search->next[i + 1] = automaton_step(search->tracks->items[i].cells,
							     search->current[i + 1], byte);
		cost++;
		if (intern_new(&search->states, search->next, search->size, &id)) {
			vector_push(&search->origins, (struct origin){ parent, byte });
			cost += STATE_COST;
		}
	}
	return cost * (search->tracks->count + 2);
}

bool explore(const track_vector *tracks, enum grammar grammar, uint64_t *steps, struct arena *arena,
	     text_vector *texts)
{
	AUTO(search_clear) struct search search = { .tracks = tracks, .grammar = grammar };
	AUTO(free) word_vector scratch = { 0 };

	vector_reserve(&scratch, 2 * (tracks->count + 1));
	search.size = (tracks->count + 1) * sizeof(uint32_t);
	search.current = scratch.items;
	search.next = scratch.items + tracks->count + 1;
	search.next[0] = PHASE_START;
	for (uint32_t i = 0; i < tracks->count; i++)
		search.next[i + 1] = tracks->items[i].state;
	intern(&search.states, search.next, search.size);
	vector_push(&search.origins, (struct origin){ 0 });

	for (uint32_t id = 0; id < search.states.keys.count; id++) {
		memcpy(search.current, interner_key(&search.states, id), search.size);
		if (may_end(grammar, search.current[0]) && answers_anew(&search))
			vector_push(texts, spell(search.origins.items, id, arena));
		if (!budget_spend(steps, expand(&search, id)))
			return false;
	}
	return true;
}
