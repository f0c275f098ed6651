/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A sandbox: a name, a policy and the cgroups under it. Names are per owner. Every call here is
 * synchronous, and one that fails leaves the sandbox as it was.
 */
#pragma once

#include "controller/request.h"

#include <uthash.h>

#define SANDBOX_NAME_MAX 63

enum member_kind {
	MEMBER_RUN,		/* made by osbpf for one command */
	MEMBER_ATTACHED_PID,	/* made by osbpf for a process tree */
	MEMBER_ATTACHED_CGROUP, /* someone else's; never removed by osbpf */
};

/* A cgroup that, with all below it, is inside the sandbox. */
struct member {
	struct sandbox *sandbox;
	enum member_kind kind;
	char *path; /* absolute, on the cgroup2 mount */
	uint64_t cgroup_id;
	/* Whatever the adder wants back after a restart; `status` shows it. */
	json_t *details;
	struct member *prev, *next;
	/* Private to member.c. */
	int watch;
	UT_hash_handle by_cgroup, by_watch;
};

struct sandbox {
	uint32_t id; /* the kernel's and the proxy's name for it; never 0 */
	uid_t owner;
	char name[SANDBOX_NAME_MAX + 1];
	uint32_t revision; /* 1, and one more for each change of policy */
	bool transient;	   /* removed with its last member */
	bool uses_lsm;	   /* else Landlock */
	struct image *image;
	/*
	 * All that the image is compiled from besides the files, stored with the sandbox:
	 * "workdir", "home", "gpu", "mounts" [{host, inside}], "binaries" [{listed, actual}],
	 * "providers" [name], and keys of other modules. Change it only through sandbox_update().
	 */
	json_t *settings;
	json_t *sources; /* private: the policy files */
	struct member *members;
	UT_hash_handle by_id, by_name;
};

struct sandbox *sandbox_by_id(uint32_t id);

/* In order of creation: `for (box = sandbox_first(); box; box = sandbox_next(box))`. */
struct sandbox *sandbox_first(void);
struct sandbox *sandbox_next(const struct sandbox *sandbox);

/*
 * The sandbox that the request's "name" means, if the caller controls it. Root may also give
 * USER/NAME, or a bare name that only one user has.
 */
int sandbox_find(struct request *request, struct sandbox **ret_sandbox);

enum sandbox_lifetime {
	SANDBOX_LASTING,   /* creates, or swaps the policy of one that exists */
	SANDBOX_TRANSIENT, /* always creates; with no files, under the default policy */
};

/*
 * Compiles and enforces the "sources" and "settings" of the request (tools/policy_options.h)
 * under its "name", which a transient sandbox may lack. Whoever makes a transient sandbox and
 * then adds no member calls sandbox_remove().
 */
int sandbox_load(struct request *request, enum sandbox_lifetime lifetime,
		 struct sandbox **ret_sandbox);

/* Compiles the sandbox's files again under `settings` (borrowed), enforces and stores both. */
int sandbox_update(struct request *request, struct sandbox *sandbox, json_t *settings);

/*
 * Makes the file rules mean what they mean under another root, before processes there join. If
 * that changes them while the sandbox has members, it is refused.
 */
int sandbox_adopt_view(struct request *request, struct sandbox *sandbox, int root_fd);

/* The sandbox must have no process inside. Drops its members too. */
void sandbox_remove(struct sandbox *sandbox);

/*
 * Records a cgroup, BEFORE its programs are attached, so that a crash never strands one. Borrows
 * `details`. Once a cgroup that osbpf made has held processes and is empty, or any member's
 * cgroup is gone, the member is removed by itself.
 */
int member_add(struct sandbox *sandbox, enum member_kind kind, const char *path, json_t *details,
	       struct member **ret_member);

/*
 * Lifts enforcement from the cgroup, removes it if osbpf made it, and forgets it. A transient
 * sandbox goes with its last member. A cgroup that osbpf made must be empty.
 */
void member_remove(struct member *member);

struct member *member_by_cgroup(uint64_t cgroup_id);

/* The member at or above a cgroup path, or NULL. */
struct member *member_containing(const char *path);
