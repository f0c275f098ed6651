// SPDX-License-Identifier: Apache-2.0
/* The table of sandboxes, and the order in which the store, the proxy and the kernel hear of one.
 */
#include "controller/core.h"

#include "controller/events.h"
#include "controller/marks.h"
#include "controller/proposals.h"
#include "controller/provider.h"
#include "controller/proxy_link.h"
#include "controller/site.h"
#include "controller/store.h"
#include "loader/kernel.h"

#include <pwd.h>
#include <utlist.h>

static struct sandbox *sandboxes;

struct sandbox *sandbox_by_id(uint32_t id)
{
	struct sandbox *sandbox;

	HASH_FIND(by_id, sandboxes, &id, sizeof(id), sandbox);
	return sandbox;
}

struct sandbox *sandbox_first(void)
{
	return sandboxes;
}

struct sandbox *sandbox_next(const struct sandbox *sandbox)
{
	return sandbox->by_id.next;
}

struct sandbox *sandbox_by_name(uid_t owner, const char *name)
{
	for (struct sandbox *box = sandboxes; box; box = sandbox_next(box))
		if (box->owner == owner && streq(box->name, name))
			return !box->transient || members_reap(box) ? box : NULL;
	return NULL;
}

static int parse_owner(struct request *request, const char *text, size_t size, uid_t *ret_owner)
{
	AUTO(free) char *name = strndup(text, size);
	const struct passwd *user = name ? getpwnam(name) : NULL;

	if (user)
		*ret_owner = user->pw_uid;
	else if (size && strspn(text, "0123456789") == size)
		*ret_owner = (uid_t)strtoul(text, NULL, 10);
	else
		return request_reject(
			request, "'%s' is taken as USER/NAME, but there is no such user", text);
	if (!caller_controls(&request->caller, *ret_owner))
		return request_fail(request, EACCES, "only root may name another user's sandbox");
	return 0;
}

int sandbox_parse_name(struct request *request, const char *text, uid_t *ret_owner,
		       const char **ret_name)
{
	const char *slash = strchr(text, '/');
	const char *name = slash ? slash + 1 : text;
	size_t length = strspn(name, SANDBOX_NAME_CHARACTERS);

	if (!length || length > SANDBOX_NAME_MAX || name[length] || strchr(".-", name[0]))
		return request_reject(
			request,
			"'%s' is no sandbox name: use 1 to %d letters, digits, '_', '.' and "
			"'-', not starting with '.' or '-'",
			text, SANDBOX_NAME_MAX);
	*ret_name = name;
	*ret_owner = request->caller.user.uid;
	return slash ? parse_owner(request, text, (size_t)(slash - text), ret_owner) : 0;
}

static int find_any_owner(struct request *request, const char *name, struct sandbox **ret_sandbox)
{
	struct sandbox *found = NULL;

	for (struct sandbox *box = sandboxes; box; box = sandbox_next(box)) {
		if (!streq(box->name, name))
			continue;
		if (found)
			return request_reject(request,
					      "several users have a sandbox '%s': say USER/%s",
					      name, name);
		found = box;
	}
	*ret_sandbox = found ? sandbox_by_name(found->owner, name) : NULL;
	return 0;
}

static int find(struct request *request, bool any_owner, struct sandbox **ret_sandbox)
{
	const char *text = json_get_string(request->message.body, "name") ?: "";
	struct sandbox *sandbox;
	const char *name;
	uid_t owner;
	int err = sandbox_parse_name(request, text, &owner, &name);

	if (err)
		return err;
	sandbox = sandbox_by_name(owner, name);
	if (!sandbox && name == text && caller_is_root(&request->caller))
		err = find_any_owner(request, name, &sandbox);
	if (err)
		return err;
	if (sandbox && sandbox->owner != owner && !any_owner)
		return request_reject(request,
				      "'%s' is another user's sandbox; to trust it, say %u/%s",
				      name, sandbox->owner, name);
	if (!sandbox)
		return request_fail(request, ENOENT,
				    "no sandbox is named '%s'; `osbpf status` lists them", text);
	*ret_sandbox = sandbox;
	return 0;
}

int sandbox_find(struct request *request, struct sandbox **ret_sandbox)
{
	return find(request, false, ret_sandbox);
}

int sandbox_find_any(struct request *request, struct sandbox **ret_sandbox)
{
	return find(request, true, ret_sandbox);
}

static uint32_t quarantine_of(const struct sandbox *sandbox)
{
	return kernel_sandbox_row(controller.kernel, sandbox->id)->quarantined;
}

int sandbox_check_joinable(struct request *request, const struct sandbox *sandbox)
{
	if (sandbox->fault)
		return request_fail(request, EIO,
				    "'%s' could not be restored (%s); load its policy again",
				    sandbox->name, sandbox->fault);
	if (quarantine_of(sandbox) != OSBPF_QUARANTINE_NONE)
		return request_fail(request, EBUSY,
				    "'%s' is in quarantine; `osbpf quarantine --release` ends that",
				    sandbox->name);
	return site_admit_member(request, sandbox);
}

int sandbox_check_changeable(struct request *request, const struct sandbox *sandbox)
{
	const struct member *member;

	if (quarantine_of(sandbox) == OSBPF_QUARANTINE_BY_ROOT && !caller_is_root(&request->caller))
		return request_fail(request, EACCES,
				    "root put '%s' in quarantine, so only root may change it",
				    sandbox->name);
	DL_FOREACH(sandbox->members, member)
		if (json_get_flag(member->details, "by_root") && !caller_is_root(&request->caller))
			return request_fail(request, EACCES,
					    "root attached %s to '%s', so only root may change it",
					    member->path, sandbox->name);
	return 0;
}

bool sandbox_is_occupied(const struct sandbox *sandbox)
{
	const struct member *member;

	DL_FOREACH(sandbox->members, member)
		if (member_is_occupied(member))
			return true;
	return false;
}

int sandbox_tell_proxy(const struct sandbox *sandbox, struct failure *failure)
{
	AUTO(json_decref) json_t *keyring = NULL;
	int err = sandbox->fault
			  ? 0
			  : provider_keyring(sandbox->owner, sandbox->settings, &keyring, failure);
	const struct proxy_sandbox state = {
		.id = sandbox->id,
		.name = sandbox->name,
		.revision = sandbox->revision,
		.image = sandbox->image,
		.filters = keyring,
		.quarantined = quarantine_of(sandbox) != OSBPF_QUARANTINE_NONE,
	};

	return err ?: proxy_link_set_sandbox(controller.proxy, &state, failure);
}

/*
 * The proxy judges every connection again by itself, so between the two steps nothing passes that
 * both policies refuse, and nothing fails that both allow.
 */
int sandbox_enforce(struct sandbox *sandbox, struct failure *failure)
{
	int err = sandbox_tell_proxy(sandbox, failure)
			  ?: kernel_publish(controller.kernel, sandbox->id, sandbox->image,
					    sandbox->uses_lsm, failure);

	if (!err)
		events_sandbox_changed(sandbox);
	return err;
}

/* Puts the draft in the sandbox, and what the sandbox had in the draft. */
static void exchange(struct sandbox *sandbox, struct draft *draft)
{
	struct draft had = { sandbox->settings, sandbox->sources, sandbox->image,
			     sandbox->uses_lsm };

	sandbox->settings = draft->settings;
	sandbox->sources = draft->sources;
	sandbox->image = draft->image;
	sandbox->uses_lsm = draft->uses_lsm;
	*draft = had;
}

static struct draft share(const struct draft *draft)
{
	return (struct draft){ json_incref(draft->settings), json_incref(draft->sources),
			       image_ref(draft->image), draft->uses_lsm };
}

int sandbox_swap(struct sandbox *sandbox, const struct draft *draft, struct failure *failure)
{
	AUTO(draft_clear) struct draft other = share(draft);
	AUTO(free) char *fault = NULL;
	struct failure undoing;
	int err = marks_check_reload(sandbox, draft->image, failure);

	if (err)
		return err;
	fault = MOVE(sandbox->fault);
	exchange(sandbox, &other);
	sandbox->revision++;
	sandbox->site_approval = 0;
	memset(sandbox->site_shares, 0, sizeof(sandbox->site_shares));
	/* Stored first: a controller that takes over after a crash never goes back a revision. */
	err = store_save_sandbox(sandbox, failure) ?: sandbox_enforce(sandbox, failure);
	if (!err)
		return 0;

	exchange(sandbox, &other);
	sandbox->revision--;
	sandbox->fault = MOVE(fault);
	if (sandbox->image && sandbox_tell_proxy(sandbox, &undoing))
		controller_warn("%s: %s", sandbox->name, undoing.text);
	if (sandbox->image && store_save_sandbox(sandbox, &undoing))
		controller_warn("%s: %s", sandbox->name, undoing.text);
	return err;
}

static void choose_name(struct sandbox *sandbox)
{
	uint32_t number = sandbox->id;
	char name[sizeof(sandbox->name)];

	do
		snprintf(name, sizeof(name), "run-%u", number++);
	while (sandbox_by_name(sandbox->owner, name));
	memcpy(sandbox->name, name, sizeof(name));
}

int sandbox_create(uid_t owner, const char *name, bool transient, const struct draft *draft,
		   struct failure *failure, struct sandbox **ret_sandbox)
{
	AUTO(sandbox_free) struct sandbox *sandbox = calloc(1, sizeof(*sandbox));
	int err;

	if (!sandbox)
		return fail(failure, ENOMEM, "%m");
	err = kernel_sandbox_add(controller.kernel, *name ? name : "run", failure, &sandbox->id);
	if (err)
		return err;
	/* Ids start again at a reboot, which ends a transient sandbox without a word. */
	proposals_forget(sandbox);
	sandbox->owner = owner;
	sandbox->transient = transient;
	snprintf(sandbox->name, sizeof(sandbox->name), "%s", name);
	if (!*name)
		choose_name(sandbox);
	HASH_ADD(by_id, sandboxes, id, sizeof(sandbox->id), sandbox);

	err = sandbox_swap(sandbox, draft, failure);
	if (err) {
		sandbox_remove(MOVE(sandbox));
		return err;
	}
	*ret_sandbox = MOVE(sandbox);
	return 0;
}

int sandbox_adopt(struct sandbox *sandbox, struct failure *failure)
{
	int err = kernel_sandbox_adopt(controller.kernel, sandbox->id, sandbox->name, failure);

	if (err) {
		sandbox_free(sandbox);
		return err;
	}
	HASH_ADD(by_id, sandboxes, id, sizeof(sandbox->id), sandbox);
	return 0;
}

int sandbox_remove(struct sandbox *sandbox)
{
	while (sandbox->members) {
		int err = member_release(sandbox->members);

		if (err)
			return err;
	}
	proxy_link_remove_sandbox(controller.proxy, sandbox->id);
	events_sandbox_removed(sandbox);
	store_remove_sandbox(sandbox);
	marks_forget(sandbox);
	kernel_sandbox_remove(controller.kernel, sandbox->id);
	HASH_DELETE(by_id, sandboxes, sandbox);
	sandbox_free(sandbox);
	return 0;
}

void sandbox_free(struct sandbox *sandbox)
{
	AUTO(draft_clear) struct draft held = {};

	if (!sandbox)
		return;
	while (sandbox->members)
		member_untrack(sandbox->members);
	exchange(sandbox, &held);
	free(sandbox->fault);
	free(sandbox);
}

void sandboxes_release(void)
{
	while (sandboxes) {
		struct sandbox *sandbox = sandboxes;

		HASH_DELETE(by_id, sandboxes, sandbox);
		sandbox_free(sandbox);
	}
}
