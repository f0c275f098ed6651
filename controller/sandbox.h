/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A sandbox: a name, a policy and the cgroups under it. Names are per owner. Every call here is
 * synchronous, and one that fails leaves the sandbox as it was.
 */
#pragma once

#include "controller/request.h"

#include <time.h>
#include <uthash.h>

#define SITE_QUOTAS 5
#define SANDBOX_NAME_MAX 63
#define SANDBOX_NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-"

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
	/*
	 * Whatever the adder wants back after a restart; `status` shows it. "by_root" keeps the
	 * sandbox's owner from changing the policy over these processes.
	 */
	json_t *details;
	struct member *prev, *next;
	time_t added; /* CLOCK_MONOTONIC */
	UT_hash_handle by_cgroup, by_path;
};

/* Among a member's details: a container that has not started, and whose root is not yet final. */
#define MEMBER_RESERVED "reserved"

static inline bool member_is_reserved(const struct member *member)
{
	return json_get_flag(member->details, MEMBER_RESERVED);
}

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
	json_t *sources; /* see sandbox_source() */
	/*
	 * Why the stored policy could not be restored, or NULL. The kernel keeps what it had, the
	 * proxy refuses everything, `image` is a stand-in, and nothing may join until a reload.
	 */
	char *fault;
	/* Private to site.c; zero after each change of policy. */
	uint32_t site_approval;
	json_int_t site_shares[SITE_QUOTAS];
	struct member *members;
	UT_hash_handle by_id;
};

struct sandbox *sandbox_by_id(uint32_t id);

/* In order of creation: `for (box = sandbox_first(); box; box = sandbox_next(box))`. */
struct sandbox *sandbox_first(void);
struct sandbox *sandbox_next(const struct sandbox *sandbox);

/* The sandbox that the request's "name" means, if the caller controls it: root may give USER/NAME.
 */
int sandbox_find(struct request *request, struct sandbox **ret_sandbox);

/*
 * Root may also give a bare name that only one user has. Anyone can take a name, so this is only
 * for showing and stopping, never for what trusts the sandbox's policy or widens it.
 */
int sandbox_find_any(struct request *request, struct sandbox **ret_sandbox);

/* Refuses to let more processes into a sandbox that has a fault, is in quarantine or is over the
 * site's limits. */
int sandbox_check_joinable(struct request *request, const struct sandbox *sandbox);

/* Refuses a caller who may see the sandbox but not change what it enforces. */
int sandbox_check_changeable(struct request *request, const struct sandbox *sandbox);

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

/* Drops its members too; -EBUSY if a process is still in a cgroup that osbpf made for it. */
int sandbox_remove(struct sandbox *sandbox);

/* Whether a process is inside, or about to be. When that cannot be told, there is. */
bool sandbox_is_occupied(const struct sandbox *sandbox);

/*
 * Records a cgroup, BEFORE its programs are attached, so that a crash never strands one. Borrows
 * `details`. Once a cgroup that osbpf made has held processes and is empty, or any member's
 * cgroup is gone, the member is removed by itself.
 */
int member_add(struct sandbox *sandbox, enum member_kind kind, const char *path, json_t *details,
	       struct member **ret_member);

/*
 * Lifts enforcement from the cgroup, removes it if osbpf made it, and forgets it. A transient
 * sandbox goes with its last member. -EBUSY if osbpf made it and it is not empty.
 */
int member_remove(struct member *member);

struct member *member_by_cgroup(uint64_t cgroup_id);

/* The member at or above a cgroup path, or NULL. */
struct member *member_containing(const char *path);

/* "run", "pid" or "cgroup". */
const char *member_kind_name(enum member_kind kind);

/* A new element of a sandbox's sources: {"name", "base64", "kind"}. Files need not be UTF-8. */
json_t *sandbox_source(const char *kind, const char *name, const char *text, size_t size);

/* As sandbox_update(), with one more source (borrowed) after the sandbox's own. */
int sandbox_add_source(struct request *request, struct sandbox *sandbox, json_t *source);
