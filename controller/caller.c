// SPDX-License-Identifier: Apache-2.0
#include "controller/caller.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "common/instance.h"
#include "controller/sandbox.h"

#include <grp.h>
#include <sys/socket.h>

#define PROC_STATUS_SIZE_MAX (1U << 20)

#define caller_clear_at_scope_end caller_clear

static int read_peer_account(int socket, const struct ucred *peer, struct account *ret_account)
{
	AUTO(free) gid_t *groups = NULL;
	socklen_t size = 0;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, &(gid_t){ 0 }, &size) && errno != ERANGE)
		return -errno;
	groups = malloc(size ?: 1);
	if (!groups || getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		return -errno;
	*ret_account = (struct account){ peer->uid, peer->gid, MOVE(groups), size / sizeof(gid_t) };
	return 0;
}

static bool is_admitted(const struct account *account)
{
	const struct group *group;

	if (account->uid == 0)
		return true;
	group = getgrnam(INSTANCE_GROUP);
	for (size_t i = 0; group && i < account->group_count; i++)
		if (account->groups[i] == group->gr_gid)
			return true;
	return group && account->gid == group->gr_gid;
}

/*
 * The peer may have exited and its pid gone to another process, or have executed a setuid
 * program. Neither may lend it another user's namespaces or cgroup.
 */
static int open_peer_process(const struct ucred *peer)
{
	AUTO(free) char *status = NULL;
	AUTO(close) int proc_fd = -1;
	char text[64];
	const char *ids;
	int err;

	snprintf(text, sizeof(text), "/proc/%d", peer->pid);
	proc_fd = open(text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	err = proc_fd < 0 ? -errno
			  : file_read(proc_fd, "status", PROC_STATUS_SIZE_MAX, &status, NULL);
	if (err)
		return err;

	snprintf(text, sizeof(text), "\nUid:\t%u\t%u\t", peer->uid, peer->uid);
	ids = strstr(status, text);
	return ids || peer->uid == 0 ? MOVE_FD(proc_fd) : -ESRCH;
}

int caller_identify(int socket, struct caller *ret_caller, struct failure *failure)
{
	AUTO(caller_clear) struct caller caller = { .proc_fd = -1 };
	socklen_t size = sizeof(struct ucred);
	char cgroup[PATH_MAX];
	struct ucred peer;
	int err;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size))
		return fail(failure, errno, "cannot tell who is calling: %m");
	err = read_peer_account(socket, &peer, &caller.peer)
		      ?: read_peer_account(socket, &peer, &caller.user);
	if (err)
		return fail(failure, err, "cannot read the caller's groups: %m");
	if (!is_admitted(&caller.peer))
		return fail(failure, EACCES,
			    "only root and members of the group " INSTANCE_GROUP
			    " may use osbpf; run "
			    "`sudo groupadd -f " INSTANCE_GROUP
			    " && sudo usermod -aG " INSTANCE_GROUP " $USER` and log in again");

	caller.pid = peer.pid;
	caller.proc_fd = open_peer_process(&peer);
	err = caller.proc_fd < 0 ? caller.proc_fd : cgroup_of_process(caller.proc_fd, cgroup);
	if (err)
		return fail(failure, err, "cannot examine the calling process: %m");
	if (member_containing(cgroup))
		return fail(failure, EACCES, "osbpf cannot be used from inside a sandbox");

	*ret_caller = MOVE_LEAVING(caller, (struct caller){ .proc_fd = -1 });
	return 0;
}

int caller_impersonate(uid_t uid, struct caller *caller)
{
	*caller = (struct caller){ .proc_fd =
					   open("/proc/self", O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	if (caller->proc_fd < 0)
		return -errno;
	return account_lookup(uid, &caller->peer) ?: account_lookup(uid, &caller->user);
}

int caller_act_for(struct caller *caller, uid_t uid)
{
	struct account user;
	int err;

	if (!caller_is_root(caller) || uid == 0)
		return 0;
	err = account_lookup(uid, &user);
	if (err)
		return err;
	account_clear(&caller->user);
	caller->user = user;
	return 0;
}

void caller_clear(struct caller *caller)
{
	close_at_scope_end(&caller->proc_fd);
	account_clear(&caller->peer);
	account_clear(&caller->user);
}
