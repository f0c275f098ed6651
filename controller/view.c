// SPDX-License-Identifier: Apache-2.0
/* A sandbox has one view of the file system: the caller's, or that of a container attached to it.
 */
#include "controller/core.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "controller/site.h"

#include <utlist.h>

#define FOREIGN_VIEW "foreign_view"

static int open_root_of(pid_t pid, void *context)
{
	char path[64];
	int *ret_fd = context;

	snprintf(path, sizeof(path), "/proc/%d/root", pid);
	*ret_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return *ret_fd >= 0;
}

int view_open_root(const struct sandbox *sandbox)
{
	const struct member *member;
	int fd = -1;

	if (!json_get_flag(sandbox->settings, FOREIGN_VIEW))
		return -ENOENT;
	DL_FOREACH(sandbox->members, member)
		if (member->kind != MEMBER_RUN && !member_is_reserved(member) &&
		    cgroup_for_each_process(member->path, open_root_of, &fd) > 0)
			return fd;
	return -ENOENT;
}

/* The same directory on the same mount, and so in the same namespace. */
static bool is_callers_root(const struct caller *caller, int root_fd)
{
	struct statx ours, theirs;

	return statx(caller->proc_fd, "root", 0, STATX_INO | STATX_MNT_ID, &ours) == 0 &&
	       statx(root_fd, "", AT_EMPTY_PATH, STATX_INO | STATX_MNT_ID, &theirs) == 0 &&
	       ours.stx_mnt_id == theirs.stx_mnt_id && ours.stx_ino == theirs.stx_ino;
}

bool view_is_image(const json_t *settings, int root_fd)
{
	struct stat ours, theirs;

	return json_get_flag(settings, FOREIGN_VIEW) && root_fd >= 0 &&
	       (stat("/", &ours) < 0 || fstat(root_fd, &theirs) < 0 ||
		ours.st_dev != theirs.st_dev || ours.st_ino != theirs.st_ino);
}

static bool view_is_in_use(const struct sandbox *sandbox)
{
	const struct member *member;

	DL_FOREACH(sandbox->members, member)
		if (!member_is_reserved(member) && member_is_occupied(member))
			return true;
	return false;
}

int sandbox_adopt_view(struct request *request, struct sandbox *sandbox, int root_fd)
{
	AUTO(draft_clear)
	struct draft draft = { json_copy(sandbox->settings), json_incref(sandbox->sources), NULL,
			       sandbox->uses_lsm };
	bool foreign = !is_callers_root(&request->caller, root_fd);
	int err;

	if (!foreign && !json_get_flag(sandbox->settings, FOREIGN_VIEW))
		return 0;
	json_object_set_new(draft.settings, FOREIGN_VIEW, json_boolean(foreign));
	err = draft_compile_for(request, &draft, sandbox->owner, root_fd)
		      ?: site_admit_policy(request, sandbox, &draft);
	if (err)
		return err;
	if (!view_is_in_use(sandbox))
		return sandbox_swap(sandbox, &draft, &request->failure);
	if (image_same_files(sandbox->image, draft.image))
		return 0;
	return request_fail(request, EBUSY,
			    "the policy's paths lead elsewhere for these processes than for those "
			    "already in '%s'; load the policy under another name for them",
			    sandbox->name);
}
