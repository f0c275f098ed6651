/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/*
 * The table that every glob compiles to, stepped through by user space and by BPF alike.
 *
 * A state is the index of its head cell, which holds what the state accepts and where it goes by
 * default. Its own transition on a byte, if it has one, is the cell at automaton_edge(); that cell
 * belongs to it exactly when its label is the byte. Tables are padded so that every edge of every
 * state is in bounds.
 */
#pragma once

#include <linux/types.h>

/* Accepts nothing and never leaves. */
#define AUTOMATON_DEAD 0U
/* Where a table that holds a single automaton starts. */
#define AUTOMATON_START 1U

/* Set in every label that is not a byte. */
#define AUTOMATON_HEAD 0x80000000U

struct automaton_cell {
	__u32 label;
	__u32 next;
};

static inline __u32 automaton_edge(__u32 state, __u8 byte)
{
	return state + 1 + byte;
}

/* 0 when the input so far matches nothing. The table's owner says what other values mean. */
static inline __u32 automaton_accept(const struct automaton_cell *head)
{
	return head->label & ~AUTOMATON_HEAD;
}

static inline __u32 automaton_step(const struct automaton_cell *cells, __u32 state, __u8 byte)
{
	const struct automaton_cell *edge = &cells[automaton_edge(state, byte)];

	return edge->label == byte ? edge->next : cells[state].next;
}

static inline __u32 automaton_run(const struct automaton_cell *cells, __u32 state, const char *text,
				  unsigned long length)
{
	for (unsigned long i = 0; i < length && state != AUTOMATON_DEAD; i++)
		state = automaton_step(cells, state, (__u8)text[i]);
	return state;
}
