// SPDX-License-Identifier: Apache-2.0
#include "tools/container.h"

#include "common/cgroup.h"

#include <fts.h>

#define ENGINE_ID_LENGTH 64
#define SHORT_ID_LENGTH 12
#define SCOPE_SUFFIX ".scope"

DEFINE_AUTO(FTS *, fts_close)

/* A container's monitor, as in libpod-conmon-ID, matches none. */
static const char *const name_prefixes[] = {
	"",	 "libpod-",	    "libpod-payload-", "docker-", "nerdctl-",
	"crio-", "cri-containerd-", "crun-",	       "runc-",
};

static bool is_scope(const char *name, size_t length)
{
	return length > strlen(SCOPE_SUFFIX) &&
	       after_prefix(name + length - strlen(SCOPE_SUFFIX), SCOPE_SUFFIX);
}

static bool names_container(const char *name, size_t length, const char *id)
{
	const char *end = name + length - (is_scope(name, length) ? strlen(SCOPE_SUFFIX) : 0);

	for (size_t i = 0; i < ARRAY_SIZE(name_prefixes); i++) {
		const char *start = after_prefix(name, name_prefixes[i]);
		const char *rest = start ? after_prefix(start, id) : NULL;

		if (rest == end ||
		    (rest && rest - start >= SHORT_ID_LENGTH && end - start == ENGINE_ID_LENGTH &&
		     strspn(start, "0123456789abcdef") == ENGINE_ID_LENGTH))
			return true;
	}
	return false;
}

int container_find(const char *id, char ret_cgroup[PATH_MAX], struct failure *failure)
{
	char *const tops[] = { (char *)cgroup_mount(), NULL };
	AUTO(fts_close) FTS *tree = NULL;
	char found[PATH_MAX] = "";
	FTSENT *entry;

	if (tops[0])
		tree = fts_open(tops, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
	if (!tree)
		return fail(failure, ENOENT, "cgroup v2 is not mounted; see `osbpf doctor`");
	while ((entry = fts_read(tree))) {
		if (entry->fts_info != FTS_D || entry->fts_level == FTS_ROOTLEVEL ||
		    !names_container(entry->fts_name, entry->fts_namelen, id))
			continue;
		fts_set(tree, entry, FTS_SKIP);
		if (cgroup_populated(entry->fts_path) <= 0)
			continue;
		if (*found)
			return fail(failure, EEXIST,
				    "'%s' names both %s and %s; give one of them with --cgroup", id,
				    found, entry->fts_path);
		snprintf(found, sizeof(found), "%s", entry->fts_path);
	}
	if (!*found)
		return fail(
			failure, ESRCH,
			"no running container has a cgroup named after '%s'; give its id as `podman ps` or `docker ps` shows it, not its name, or else use --cgroup",
			id);
	memcpy(ret_cgroup, found, sizeof(found));
	return 0;
}

void container_widen_to_scope(const char *id, char *cgroup)
{
	for (char *name = cgroup, *slash; (slash = strchr(name, '/')); name = slash + 1) {
		size_t length = (size_t)(slash - name);

		if (is_scope(name, length) && names_container(name, length, id)) {
			*slash = '\0';
			return;
		}
	}
}
