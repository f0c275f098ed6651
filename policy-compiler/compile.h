/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Turns policy text into an image: parse, validate, resolve paths, lower. It needs no privilege,
 * and looks at the file system only through the context's view, with the calling thread's rights.
 */
#pragma once

#include "policy-compiler/document.h"
#include "policy-compiler/image.h"

#define POLICY_SOURCES_MAX 256
/* The rule for the advisor's address, which osbpf answers itself: no boundary is about it. */
#define ADVISOR_RULE_KEY "_advisor"

enum source_kind {
	/* A policy or a fragment. Later files are merged into earlier ones. */
	SOURCE_FILE,
	/*
	 * A file of the policy being replaced, in its old order. It gives only the file and process
	 * sections that no SOURCE_FILE has; image->sources[i].used says whether it gave any.
	 */
	SOURCE_INHERITED,
	/* As SOURCE_FILE, from the advisor: plain network rules that reach public addresses only.
	 */
	SOURCE_PROPOSAL,
	/* One rule, from the top-level `endpoints` and `binaries`. Other keys are not looked at. */
	SOURCE_RULE,
};

struct policy_source {
	enum source_kind kind;
	const char *name; /* as messages show it */
	const char *text;
	size_t size;
	uint32_t sections; /* SOURCE_INHERITED: as the old image had it; 0 for all */
	/* SOURCE_RULE only. Files may not use the keys `_provider_*`, `_inference` and `_advisor`.
	 */
	const char *rule_key;
	const char *provider; /* binds the endpoints to this provider, or NULL */
	const char *binary;   /* stands in for the `binaries` of the text, or NULL */
};

/* What is at `inside` in the sandbox is at `host` in the view. Both are absolute. */
struct policy_mount {
	const char *host;
	const char *inside;
};

struct policy_alias {
	const char *listed;
	const char *actual;
};

/* All is borrowed, and any field but `root_fd` may be left zero. */
struct policy_context {
	int root_fd; /* the view's root directory, or -1 for this process's */
	const char *workdir;
	const char *home;
	const struct policy_mount *mounts;
	size_t mount_count;
	const struct policy_alias *aliases;
	size_t alias_count;
	/* Denied with all below them, whatever the policy lists: osbpf's own state. */
	const char *const *protected_paths;
	size_t protected_count;
	/* Added to the baseline read-only, even below a protected path: the CA's public files. */
	const char *const *readable_paths;
	size_t readable_count;
	bool gpu;
	/* The view is a container's image, whose links may narrow a grant and never widen one. */
	bool foreign_links;
	/* Refuse what Landlock cannot enforce. */
	bool landlock;
	/* For commands that only read a policy: what is wrong with this host is just a notice. */
	bool offline;
	/* Also warn of what is legal but probably a mistake. */
	bool lint;
};

/*
 * With no source, compiles the default policy. -EINVAL means that `diagnostics` holds an error;
 * it may hold notices after a success too.
 */
int policy_compile(const struct policy_source *sources, size_t source_count,
		   const struct policy_context *context, struct diagnostics *diagnostics,
		   struct image **ret_image);

/* Whether a source that gave these sections could still give any as SOURCE_INHERITED. */
bool policy_sections_outlast_reload(uint32_t sections);
