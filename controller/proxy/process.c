/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/process.h"

size_t process_paths(const struct osbpf_chain *chain, enum osbpf_chain_tag tag, char *out)
{
	const char *end = chain->text + MIN(chain->length, OSBPF_CHAIN_SIZE), *record_end;
	size_t size = 0;

	for (const char *record = chain->text;
	     record < end && (record_end = memchr(record, '\0', (size_t)(end - record)));
	     record = record_end + 1) {
		if (*record != (char)tag)
			continue;
		memcpy(out + size, record + 1, (size_t)(record_end - record));
		size += (size_t)(record_end - record);
	}
	return size;
}

const char *process_binary(const struct osbpf_chain *chain)
{
	return chain->current + 1 < chain->length ? chain->text + chain->current + 1 : "";
}
