/* SPDX-License-Identifier: Apache-2.0 */
/* The identity and network programs and their maps, loaded once and found again by their pins. */
#pragma once

#include "bpf/abi_net.h"
#include "common/failure.h"

#include <linux/bpf.h>

enum map_id {
	MAP_INSTANCE,
	MAP_SANDBOXES,
	MAP_CGROUPS,
	MAP_PROCESSES,
	MAP_SCRIPTS,
	MAP_EVENTS,
	MAP_AUTOMATA,
	MAP_GRANTS,
	MAP_BINARIES,
	MAP_PREFIXES,
	MAP_NAMES,
	MAP_CLASSES,
	MAP_LISTENERS,
	MAP_FLOWS,
	MAP_QUERIES,
	MAP_DIRECT,
	MAP_ATTACHED,
	MAP_SOCKETS,
	MAP_READS,
	MAP_COUNT,
};

#define HOOK_COUNT 15

struct hook {
	int program;
	enum bpf_attach_type type;
};

struct pins {
	char *directory;
	int maps[MAP_COUNT];
	/* What each bound cgroup gets. The first brings its storage, and decides nothing. */
	struct hook hooks[HOOK_COUNT];
	/* These two maps are mapped into memory. */
	struct osbpf_instance *instance;
	struct osbpf_sandbox *sandboxes;
};

int pins_open(const char *directory, struct failure *failure, struct pins **ret_pins);
void pins_close(struct pins *pins);
DEFINE_AUTO(struct pins *, pins_close)

/* Removes every pin in the directory, whoever made it, and the mount. */
void pins_remove(const struct pins *pins);

/* Deletes a row of osbpf_processes, and gives it back to its sandbox's share. */
void pins_forget_process(const struct pins *pins, pid_t pid);

/* A new descriptor; `flags` is 0 or BPF_F_RDONLY. */
int pins_open_map(const struct pins *pins, enum map_id map, unsigned int flags);
