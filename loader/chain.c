// SPDX-License-Identifier: Apache-2.0
#include "loader/chain.h"

void chain_add(struct osbpf_chain *chain, enum osbpf_chain_tag tag, const char *path)
{
	size_t size = 1 + strlen(path) + 1;
	size_t offset = 0;

	for (; offset < chain->length; offset += strlen(chain->text + offset) + 1) {
		if (chain->text[offset] == (char)tag && streq(chain->text + offset + 1, path)) {
			chain->current = offset;
			return;
		}
	}
	if (offset + size > OSBPF_CHAIN_SIZE) {
		chain->incomplete = true;
		return;
	}
	chain->text[offset] = (char)tag;
	memcpy(chain->text + offset + 1, path, size - 1);
	chain->current = offset;
	chain->length = offset + size;
}
