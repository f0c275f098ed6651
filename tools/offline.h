/* SPDX-License-Identifier: Apache-2.0 */
/* Compiling policy files in the command itself, for the verbs that need no controller. */
#pragma once

#include "policy-compiler/view.h"
#include "tools/command.h"

/* Starts zeroed. */
struct offline {
	VECTOR(const char *) files;
	bool files_optional;
	struct policy_context context;
	/* Once the arguments are parsed: paths as the sandbox would see them. */
	struct view view;
	struct arena arena;
	VECTOR(struct policy_mount) mounts;
	VECTOR(struct policy_alias) aliases;
	const char *state_dir, *trust_dir;
};

/* An argp child for the POLICY arguments, --workdir, --mount and --gpu. */
extern const struct argp offline_argp;

/* Takes the argument of `--binary LISTED=ACTUAL`. */
void offline_add_alias(struct offline *offline, const char *argument);

/* The path, made absolute against the current directory. */
const char *offline_absolute(struct offline *offline, const char *path);

/*
 * Merges the files. Prints what went wrong, and all other diagnostics too if the context asks for
 * lints. Returns an exit status.
 */
int offline_compile(struct offline *offline, const char *const *files, size_t count,
		    struct image **ret_image);

void offline_clear(struct offline *offline);
#define offline_clear_at_scope_end offline_clear
