// SPDX-License-Identifier: Apache-2.0
/* The cgroups of each sandbox, from their arrival to their end. */
#include "controller/core.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "controller/store.h"
#include "loader/kernel.h"

#include <utlist.h>

/* How long a cgroup that osbpf made may wait for its first process. */
#define ARRIVAL_SECONDS_MAX 60
#define CPU_STAT_SIZE_MAX 4096

static struct member *by_cgroup;
static struct member *by_path;

static time_t seconds_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec;
}

const char *member_kind_name(enum member_kind kind)
{
	static const char *const names[] = {
		[MEMBER_RUN] = "run",
		[MEMBER_ATTACHED_PID] = "pid",
		[MEMBER_ATTACHED_CGROUP] = "cgroup",
	};

	return names[kind];
}

struct member *member_by_cgroup(uint64_t cgroup_id)
{
	struct member *member;

	HASH_FIND(by_cgroup, by_cgroup, &cgroup_id, sizeof(cgroup_id), member);
	return member;
}

/* A service manager removes a cgroup and makes another at the same path on each restart. */
static bool is_gone(const struct member *member)
{
	uint64_t id;
	int err = cgroup_id(member->path, &id);

	return err ? err == -ENOENT : id != member->cgroup_id;
}

struct member *member_containing(const char *path)
{
	for (const char *end = strchr(path, '\0'); end;
	     end = memrchr(path, '/', (size_t)(end - path))) {
		struct member *member;

		HASH_FIND(by_path, by_path, path, (unsigned int)(end - path), member);
		if (member && !is_gone(member))
			return member;
	}
	return NULL;
}

int member_track(struct sandbox *sandbox, enum member_kind kind, const char *path,
		 uint64_t cgroup_id, json_t *details, struct member **ret_member)
{
	AUTO(free) struct member *member = calloc(1, sizeof(*member));
	AUTO(free) char *own_path = strdup(path);
	struct member *earlier;

	if (!member || !own_path)
		return -ENOMEM;
	HASH_FIND(by_path, by_path, path, strlen(path), earlier);
	if (member_by_cgroup(cgroup_id) ||
	    (earlier && (!is_gone(earlier) || member_release(earlier))))
		return -EEXIST;

	*member = (struct member){
		.sandbox = sandbox,
		.kind = kind,
		.path = MOVE(own_path),
		.cgroup_id = cgroup_id,
		.details = details ? json_incref(details) : json_object(),
		.added = seconds_now(),
	};
	DL_APPEND(sandbox->members, member);
	HASH_ADD(by_cgroup, by_cgroup, cgroup_id, sizeof(member->cgroup_id), member);
	HASH_ADD_KEYPTR(by_path, by_path, member->path, strlen(member->path), member);
	*ret_member = MOVE(member);
	return 0;
}

void member_untrack(struct member *member)
{
	DL_DELETE(member->sandbox->members, member);
	HASH_DELETE(by_cgroup, by_cgroup, member);
	HASH_DELETE(by_path, by_path, member);
	json_decref(member->details);
	free(member->path);
	free(member);
}

int member_add(struct sandbox *sandbox, enum member_kind kind, const char *path, json_t *details,
	       struct member **ret_member)
{
	struct member *member;
	uint64_t id;
	int err = cgroup_id(path, &id);

	if (!err)
		err = member_track(sandbox, kind, path, id, details, &member);
	if (err)
		return err;
	err = store_save_member(member);
	if (err) {
		member_untrack(member);
		return err;
	}
	*ret_member = member;
	return 0;
}

int member_release(struct member *member)
{
	bool gone = is_gone(member);

	/* Removed before it is unbound, so that a command still starting cannot enter it
	 * unconfined. */
	if (!gone && member->kind != MEMBER_ATTACHED_CGROUP) {
		int err = cgroup_remove(member->path);

		if (err && err != -ENOENT)
			return err;
		gone = true;
	}
	kernel_unbind(controller.kernel, member->cgroup_id, gone ? NULL : member->path);
	store_remove_member(member);
	member_untrack(member);
	return 0;
}

int member_remove(struct member *member)
{
	struct sandbox *sandbox = member->sandbox;
	int err = member_release(member);

	return !err && sandbox->transient && !sandbox->members ? sandbox_remove(sandbox) : err;
}

static bool awaits_first_process(const struct member *member)
{
	AUTO(free) char *usage = NULL;
	char path[PATH_MAX];

	if (member->kind != MEMBER_RUN || seconds_now() - member->added > ARRIVAL_SECONDS_MAX)
		return false;
	snprintf(path, sizeof(path), "%s/cpu.stat", member->path);
	return file_read(AT_FDCWD, path, CPU_STAT_SIZE_MAX, &usage, NULL) ||
	       after_prefix(usage, "usage_usec 0\n");
}

bool member_is_occupied(const struct member *member)
{
	return !is_gone(member) && (awaits_first_process(member) || cgroup_populated(member->path));
}

bool members_reap(struct sandbox *sandbox)
{
	struct member *member, *next;

	DL_FOREACH_SAFE(sandbox->members, member, next)
		if (member->kind == MEMBER_ATTACHED_CGROUP ? is_gone(member)
							   : !member_is_occupied(member))
			member_release(member);
	return !sandbox->transient || sandbox->members || sandbox_remove(sandbox);
}

void members_reap_all(void)
{
	for (struct sandbox *box = sandbox_first(), *next; box; box = next) {
		next = sandbox_next(box);
		members_reap(box);
	}
}
