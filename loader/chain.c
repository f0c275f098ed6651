// SPDX-License-Identifier: Apache-2.0
#include "loader/chain.h"

#include "policy-compiler/evaluate.h"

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

void chain_to_identity(const struct osbpf_chain *chain, const struct image *image,
		       struct policy_identity *identity)
{
	const char *end = chain->text + chain->length;

	for (const char *record = chain->text; record < end; record += strlen(record) + 1)
		policy_identity_add(identity, image, record + 1,
				    record[0] == OSBPF_CHAIN_REAL ? PATH_REAL : PATH_INVOKED);
	identity->overflowed |= chain->incomplete != 0;
}
