// SPDX-License-Identifier: Apache-2.0
/* The subset construction, and the packing of its states into cells. */
#include "policy-compiler/nfa.h"

#define FREE_LABEL UINT32_MAX
/* How far back from the last placement a state looks for a gap. */
#define SEARCH_WINDOW 32U
#define STATES_PER_NODE 8U
#define INTERSECTION_STATES_MAX 16384U
#define DEAD_ID 0
#define START_ID 1

struct transition {
	uint32_t byte;
	uint32_t target;
};

struct state {
	uint32_t accept;
	uint32_t fallback;
	uint32_t first_transition, transition_count;
	uint32_t cell;
};

struct set_move {
	struct byte_set set;
	uint32_t target;
};

struct glob_compiler {
	struct nfa nfa;
	struct interner subsets; /* the nodes that each state stands for, by state id */
	VECTOR(struct state) states;
	VECTOR(struct transition) transitions;
	/* The moves out of the state at hand, and the nodes that one byte leads to. */
	VECTOR(struct transition) byte_moves;
	VECTOR(struct set_move) set_moves;
	word_vector nodes, ids;
	size_t steps;
};

struct glob_compiler *glob_compiler_new(void)
{
	return calloc(1, sizeof(struct glob_compiler));
}

void glob_compiler_free(struct glob_compiler *compiler)
{
	if (!compiler)
		return;
	nfa_clear(&compiler->nfa);
	interner_clear(&compiler->subsets);
	free(compiler->states.items);
	free(compiler->transitions.items);
	free(compiler->byte_moves.items);
	free(compiler->set_moves.items);
	free(compiler->nodes.items);
	free(compiler->ids.items);
	free(compiler);
}

/* The state for `nodes` and all that they skip to. Skips form a tree, so this ends. */
static uint32_t close_subset(struct glob_compiler *compiler)
{
	const struct nfa *nfa = &compiler->nfa;
	word_vector *nodes = &compiler->nodes;
	uint32_t count;

	if (!nodes->count)
		return DEAD_ID;
	for (uint32_t i = 0; i < nodes->count; i++)
		for (uint32_t edge = nfa->nodes.items[nodes->items[i]].skips; edge != NFA_END;
		     edge = nfa->edges.items[edge].next)
			vector_push(nodes, nfa->edges.items[edge].target);
	compiler->steps += nodes->count;
	count = words_sort_unique(nodes->items, MOVE_LEAVING(nodes->count, 0));
	return intern(&compiler->subsets, nodes->items, count * sizeof(uint32_t));
}

static void add_set_move(struct glob_compiler *compiler, uint32_t set, uint32_t target,
			 struct byte_set *special)
{
	struct set_move move = { .target = target };

	memcpy(&move.set, interner_key(&compiler->nfa.sets, set), sizeof(move.set));
	for (size_t i = 0; i < BYTE_SET_WORDS; i++)
		special->exceptions[i] |= move.set.exceptions[i];
	vector_push(&compiler->set_moves, move);
}

/* Collects a state's moves and marks. `special` gets the bytes that may not go the default way. */
static void gather(struct glob_compiler *compiler, uint32_t id, struct byte_set *special)
{
	const uint32_t *members = interner_key(&compiler->subsets, id);
	const struct nfa *nfa = &compiler->nfa;

	compiler->byte_moves.count = compiler->set_moves.count = compiler->ids.count = 0;
	for (size_t i = 0; i < compiler->subsets.keys.items[id].size / sizeof(*members); i++) {
		const struct nfa_node *node = &nfa->nodes.items[members[i]];

		if (node->loop)
			add_set_move(compiler, node->loop - 1, members[i], special);
		for (uint32_t mark = node->marks; mark != NFA_END;
		     mark = nfa->marks.items[mark].next)
			vector_push(&compiler->ids, nfa->marks.items[mark].id);
		for (uint32_t next = node->edges; next != NFA_END;) {
			const struct nfa_edge *edge = &nfa->edges.items[next];

			if (edge->kind == NFA_SET) {
				add_set_move(compiler, edge->value, edge->target, special);
			} else {
				byte_set_except(special, edge->value);
				vector_push(&compiler->byte_moves,
					    (struct transition){ edge->value, edge->target });
			}
			next = edge->next;
		}
	}
	compiler->steps += compiler->ids.count;
}

static uint32_t move_on(struct glob_compiler *compiler, unsigned int byte)
{
	VECTOR_FOREACH(move, &compiler->byte_moves)
		if (move->byte == byte)
			vector_push(&compiler->nodes, move->target);
	VECTOR_FOREACH(move, &compiler->set_moves)
		if (byte_set_has(&move->set, byte))
			vector_push(&compiler->nodes, move->target);
	return close_subset(compiler);
}

static void expand(struct glob_compiler *compiler, uint32_t id,
		   const struct glob_acceptor *acceptor)
{
	struct state state = { .first_transition = compiler->transitions.count };
	struct byte_set special = { 0 };
	word_vector *ids = &compiler->ids;

	gather(compiler, id, &special);
	if (ids->count)
		state.accept = acceptor->accept(acceptor->context, ids->items,
						words_sort_unique(ids->items, ids->count));
	VECTOR_FOREACH(move, &compiler->set_moves)
		if (move->set.usual)
			vector_push(&compiler->nodes, move->target);
	state.fallback = close_subset(compiler);

	for (unsigned int word = 0; word < BYTE_SET_WORDS; word++) {
		for (uint64_t bits = special.exceptions[word]; bits; bits &= bits - 1) {
			unsigned int byte = 64 * word + (unsigned int)__builtin_ctzll(bits);
			struct transition transition = { byte, move_on(compiler, byte) };

			if (transition.target != state.fallback)
				vector_push(&compiler->transitions, transition);
		}
	}
	state.transition_count = compiler->transitions.count - state.first_transition;
	vector_push(&compiler->states, state);
}

/* Makes every edge of a state at `cell` lie inside the table. */
static void make_room(struct cell_table *table, uint32_t cell)
{
	while (table->cells.count <= automaton_edge(cell, UINT8_MAX))
		vector_push(&table->cells, (struct automaton_cell){ FREE_LABEL, AUTOMATON_DEAD });
}

static bool fits(const struct cell_table *table, uint32_t cell,
		 const struct transition *transitions, uint32_t count)
{
	if (table->cells.items[cell].label != FREE_LABEL)
		return false;
	for (uint32_t i = 0; i < count; i++)
		if (table->cells.items[automaton_edge(cell, transitions[i].byte)].label !=
		    FREE_LABEL)
			return false;
	return true;
}

/* Claims cells for the state; they hold state ids until link_cells() has run. */
static void place(struct cell_table *table, struct state *state,
		  const struct transition *transitions)
{
	uint32_t cell = table->search_from;

	for (;; cell++) {
		make_room(table, cell);
		if (fits(table, cell, transitions, state->transition_count))
			break;
	}
	state->cell = cell;
	table->cells.items[cell] =
		(struct automaton_cell){ AUTOMATON_HEAD | state->accept, state->fallback };
	for (uint32_t i = 0; i < state->transition_count; i++)
		table->cells.items[automaton_edge(cell, transitions[i].byte)] =
			(struct automaton_cell){ transitions[i].byte, transitions[i].target };
	if (cell == table->search_from)
		table->search_from++;
	else if (cell > table->search_from + SEARCH_WINDOW)
		table->search_from = cell - SEARCH_WINDOW;
}

/* Depth first, so that the states along one literal lie together, in few cache lines. */
static int place_all(struct glob_compiler *compiler, struct cell_table *table)
{
	word_vector *pending = &compiler->ids;

	if (!table->cells.count)
		place(table, &(struct state){ 0 }, compiler->transitions.items);
	pending->count = 0;
	vector_push(pending, START_ID);
	while (pending->count) {
		uint32_t id = pending->items[--pending->count];
		struct state *state = &compiler->states.items[id];
		const struct transition *own =
			&compiler->transitions.items[state->first_transition];

		if (id == DEAD_ID || state->cell != AUTOMATON_DEAD)
			continue;
		place(table, state, own);
		if (table->cells.count > GLOB_CELLS_MAX)
			return -ENOSPC;
		vector_push(pending, state->fallback);
		for (uint32_t i = 0; i < state->transition_count; i++)
			vector_push(pending, own[i].target);
	}
	return 0;
}

static void link_cells(const struct glob_compiler *compiler, struct cell_table *table)
{
	const struct state *states = compiler->states.items;

	VECTOR_FOREACH(state, &compiler->states) {
		const struct transition *own =
			&compiler->transitions.items[state->first_transition];

		table->cells.items[state->cell].next = states[state->fallback].cell;
		for (uint32_t i = 0; i < state->transition_count; i++)
			table->cells.items[automaton_edge(state->cell, own[i].byte)].next =
				states[own[i].target].cell;
	}
}

static int determinise(struct glob_compiler *compiler, const struct glob_acceptor *acceptor)
{
	size_t limit = (size_t)STATES_PER_NODE * compiler->nfa.nodes.count + acceptor->spare_states;

	interner_reset(&compiler->subsets);
	compiler->states.count = compiler->transitions.count = 0;
	vector_reserve(&compiler->transitions, 1);
	intern(&compiler->subsets, NULL, 0);
	vector_push(&compiler->states, (struct state){ .cell = AUTOMATON_DEAD });
	vector_push(&compiler->nodes, NFA_ROOT);
	close_subset(compiler);

	for (uint32_t id = START_ID; id < compiler->subsets.keys.count; id++) {
		expand(compiler, id, acceptor);
		if (compiler->steps > GLOB_STEPS_MAX ||
		    id + compiler->transitions.count > GLOB_CELLS_MAX)
			return -ENOSPC;
		if (compiler->subsets.keys.count > limit)
			return -E2BIG;
	}
	return 0;
}

int glob_compile(struct glob_compiler *compiler, const struct glob *globs, size_t count,
		 const struct glob_acceptor *acceptor, struct cell_table *table,
		 uint32_t *ret_start)
{
	int err;

	if (compiler->steps > GLOB_STEPS_MAX)
		return -ENOSPC;
	nfa_reset(&compiler->nfa);
	for (size_t i = 0; i < count; i++) {
		nfa_add(&compiler->nfa, &globs[i]);
		if (compiler->nfa.nodes.count > GLOB_CELLS_MAX / 2)
			return -ENOSPC;
	}
	err = determinise(compiler, acceptor);
	if (err)
		return err;

	err = place_all(compiler, table);
	if (err)
		return err;
	link_cells(compiler, table);
	*ret_start = compiler->states.items[START_ID].cell;
	return 0;
}

bool automata_intersect(const struct automaton_cell *cells, uint32_t a, uint32_t b, uint32_t unless)
{
	AUTO(interner_clear) struct interner seen = { 0 };
	uint32_t states[] = { a, b, unless };

	intern(&seen, states, sizeof(states));
	for (uint32_t id = 0; id < seen.keys.count; id++) {
		memcpy(states, interner_key(&seen, id), sizeof(states));
		if (id > INTERSECTION_STATES_MAX ||
		    (automaton_accept(&cells[states[0]]) && automaton_accept(&cells[states[1]]) &&
		     !automaton_accept(&cells[states[2]])))
			return true;
		for (unsigned int byte = 0; byte < BYTE_VALUES; byte++) {
			uint32_t next[ARRAY_SIZE(states)];

			for (size_t i = 0; i < ARRAY_SIZE(states); i++)
				next[i] = automaton_step(cells, states[i], byte);
			if (next[0] != AUTOMATON_DEAD && next[1] != AUTOMATON_DEAD)
				intern(&seen, next, sizeof(next));
		}
	}
	return false;
}
