/* SPDX-License-Identifier: Apache-2.0 */
/* Single-row map calls for the processes that should not load libbpf: the proxy and monitors. */
#pragma once

#include "common/util.h"

#include <linux/bpf.h>
#include <sys/syscall.h>

static inline int map_call(enum bpf_cmd command, int map_fd, const void *key, void *value)
{
	union bpf_attr attributes;

	memset(&attributes, 0, sizeof(attributes));
	attributes.map_fd = map_fd;
	attributes.key = (uintptr_t)key;
	attributes.value = (uintptr_t)value;
	return syscall(SYS_bpf, command, &attributes, sizeof(attributes)) < 0 ? -errno : 0;
}
