/* SPDX-License-Identifier: GPL-2.0-only */
/* Steps through an automaton that is stored in pages. */
#pragma once

#include "bpf/abi_net.h"
#include "bpf/maps.h"

#define PAGES_MAX 16384

PINNED_HASH(osbpf_automata, struct osbpf_page_key, struct osbpf_page, PAGES_MAX);

/* Starts with `state` at AUTOMATON_START. Once `lost` is set, the caller must deny. */
struct automaton_cursor {
	__u32 generation;
	enum osbpf_table table;
	__u32 state;
	__u32 lost;
};

static __always_inline struct automaton_cell automaton_cell_at(struct automaton_cursor *cursor,
							       __u32 index)
{
	struct osbpf_page_key key = { cursor->generation, cursor->table, index / OSBPF_PAGE_CELLS };
	const struct osbpf_page *page = bpf_map_lookup_elem(&osbpf_automata, &key);
	__u64 offset = index % OSBPF_PAGE_CELLS;

	barrier_var(offset);
	if (page && offset < OSBPF_PAGE_CELLS)
		return page->cells[offset];
	cursor->lost = true;
	return (struct automaton_cell){ AUTOMATON_HEAD, AUTOMATON_DEAD };
}

__noinline int automaton_feed(struct automaton_cursor *cursor, __u32 byte)
{
	struct automaton_cell edge;

	if (!cursor || cursor->state == AUTOMATON_DEAD)
		return 0;
	edge = automaton_cell_at(cursor, automaton_edge(cursor->state, byte));
	if (edge.label != (__u8)byte)
		edge = automaton_cell_at(cursor, cursor->state);
	cursor->state = edge.next;
	return 0;
}

/* What the bytes fed so far match; 0 for nothing. */
static __always_inline __u32 automaton_result(struct automaton_cursor *cursor)
{
	struct automaton_cell head;

	if (cursor->state == AUTOMATON_DEAD)
		return 0;
	head = automaton_cell_at(cursor, cursor->state);
	return automaton_accept(&head);
}
