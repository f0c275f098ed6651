/* SPDX-License-Identifier: Apache-2.0 */
/* What the files behind sandbox.h share with each other and with main.c. */
#pragma once

#include "controller/sandbox.h"
#include "policy-compiler/compile.h"

/* A sandbox's policy at one revision, before it is enforced. Owns its references. */
struct draft {
	json_t *settings;
	json_t *sources;
	struct image *image;
	bool uses_lsm;
};

/* sandbox_compile.c */

/* Of the files of one request together. */
#define SANDBOX_SOURCES_SIZE_MAX (16U << 20)

void draft_clear(struct draft *draft);
#define draft_clear_at_scope_end draft_clear

/* The text of the result is the caller's to free. */
int sandbox_source_decode(const json_t *stored, struct policy_source *ret_source);

/* About how much text the stored sources hold. */
size_t sandbox_sources_size(const json_t *sources);

/* Takes a file that the command passed as {"name", "fd"}, or a source in its stored form. */
int sandbox_source_receive(struct request *request, const json_t *given, json_t **ret_source);

/* What every policy of this instance is compiled under. */
struct policy_context sandbox_base_context(void);

/* Records the first error as the failure. */
int fail_as_diagnosed(struct failure *failure, int error, const struct diagnostics *diagnostics);

/* Sets `uses_lsm` from the "backend" setting and what the kernel can do. */
int draft_choose_backend(struct draft *draft, struct failure *failure);

/* Whose rights, and which root (-1: the controller's), paths are resolved with. */
struct viewpoint {
	const struct account *account;
	int root_fd;
};

/* Fills in the image, and drops inherited sources that it does not use. */
int draft_compile(struct draft *draft, uid_t owner, struct viewpoint viewpoint,
		  struct failure *failure);

/* The same for a caller, who gets the diagnostics. A `root_fd` of -1 is the caller's root. */
int draft_compile_for(struct request *request, struct draft *draft, uid_t owner, int root_fd);

/* sandbox.c */

struct sandbox *sandbox_by_name(uid_t owner, const char *name);

/* Splits [USER/]NAME and checks both parts. With no user, the owner is the caller's. */
int sandbox_parse_name(struct request *request, const char *text, uid_t *ret_owner,
		       const char **ret_name);

/* An empty name is replaced by one that is free. */
int sandbox_create(uid_t owner, const char *name, bool transient, const struct draft *draft,
		   struct failure *failure, struct sandbox **ret_sandbox);

/* Stores and enforces the draft as the next revision. */
int sandbox_swap(struct sandbox *sandbox, const struct draft *draft, struct failure *failure);

/* Gives the proxy the sandbox's image, credentials and quarantine. */
int sandbox_tell_proxy(const struct sandbox *sandbox, struct failure *failure);

/* Gives the sandbox's image to the proxy and the kernel. */
int sandbox_enforce(struct sandbox *sandbox, struct failure *failure);

/* Puts a stored sandbox in the table, as the kernel has it. It is freed if that fails. */
int sandbox_adopt(struct sandbox *sandbox, struct failure *failure);

/* Frees the memory alone. */
void sandbox_free(struct sandbox *sandbox);
DEFINE_AUTO(struct sandbox *, sandbox_free)

/* Forgets every sandbox, leaving it stored and enforced. */
void sandboxes_release(void);

/* view.c */

/*
 * Opens the root under which the sandbox's paths are resolved: that of its attached processes,
 * if it has taken on their view. -ENOENT means the caller's.
 */
int view_open_root(const struct sandbox *sandbox);

/* Whether that root is a container's own, and not the host's in another namespace. */
bool view_is_image(const json_t *settings, int root_fd);

/* member.c */

/* Tracks a member that is stored already. */
int member_track(struct sandbox *sandbox, enum member_kind kind, const char *path,
		 uint64_t cgroup_id, json_t *details, struct member **ret_member);
void member_untrack(struct member *member);

/* As member_remove(), but the sandbox always stays. */
int member_release(struct member *member);

bool member_is_occupied(const struct member *member);

/* Removes the members that have ended. Returns false if the sandbox went with them. */
bool members_reap(struct sandbox *sandbox);
void members_reap_all(void);

/* adopt.c */

/* Brings back every stored sandbox and member. */
int sandboxes_adopt(struct failure *failure);
