// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/index.h"

bool index_search_next(struct index_search *search, uint32_t *ret_id)
{
	const struct image *image = search->connection->image;
	const struct automaton_cell *cells = image->request_cells;
	struct span hosts = search->connection->hosts;

	while (!search->found.count) {
		struct span parts;
		uint32_t state;

		if (search->host == hosts.count)
			return false;
		parts = image->hosts[image_words(image, hosts)[search->host]].index;
		if (search->part == parts.count) {
			search->host++;
			search->part = 0;
			continue;
		}
		state = automaton_step(cells, image_words(image, parts)[search->part++],
				       search->key);
		state = automaton_run(cells, state, search->text, search->length);
		search->found = image->sets[automaton_accept(&cells[state])];
	}
	search->found.count--;
	*ret_id = image->words[search->found.first++];
	return true;
}

bool endpoint_applies(const struct policy_connection *connection,
		      const struct image_endpoint *endpoint, bool any_binary)
{
	const struct image *image = connection->image;

	if (!image_words_have(image, endpoint->ports, connection->port))
		return false;
	for (uint32_t i = 0; !any_binary && i < connection->identity.count; i++)
		if (image_words_have(image, image->rules[endpoint->rule].binaries,
				     connection->identity.binaries[i]))
			return true;
	return any_binary;
}
