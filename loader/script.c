// SPDX-License-Identifier: Apache-2.0
#include "loader/script.h"

#include "loader/chain.h"
#include "loader/map.h"

int script_announce(int map_fd, uint64_t cgroup_id, pid_t pid, const char *path,
		    const char *interpreter)
{
	struct osbpf_script_key key = { .cgroup = cgroup_id, .pid = pid };
	struct osbpf_script script = { 0 };
	size_t length = strlen(interpreter);

	if (length == 0 || length >= sizeof(script.interpreter))
		return -EINVAL;
	memcpy(script.interpreter, interpreter, length + 1);
	chain_add(&script.chain, OSBPF_CHAIN_REAL, path);
	return map_call(BPF_MAP_UPDATE_ELEM, map_fd, &key, &script);
}
