// SPDX-License-Identifier: Apache-2.0
#include "controller/run_cgroup.h"

#include "common/cgroup.h"
#include "common/file.h"
#include "controller/run_plan.h"
#include "policy-compiler/image.h"

#include <bpf/bpf.h>
#include <inttypes.h>
#include <mntent.h>

#define CONTROL_SIZE_MAX (16 * PATH_MAX)
#define VALUE_SIZE 48
#define LIMIT_FILES_MAX 4
#define CGROUP_MODE 0755
#define CPU_PERIOD_US 100000
#define CPU_QUOTA_US_MIN 1000
#define MILLICORES_PER_CORE 1000

static const char *const controllers[RUN_RESOURCE_COUNT] = { "pids", "memory", "cpu" };

static uint64_t limit_of(const struct sandbox *sandbox, enum run_resource resource)
{
	const struct image_settings *settings = sandbox->image->settings;
	uint64_t quota = settings->cpu_millicores * (CPU_PERIOD_US / MILLICORES_PER_CORE);
	const uint64_t limits[RUN_RESOURCE_COUNT] = { settings->pids_max, settings->memory_bytes,
						      quota ? MAX(quota, CPU_QUOTA_US_MIN) : 0 };

	return limits[resource];
}

static bool has_word(const char *list, const char *word, const char *separators)
{
	for (size_t length; *list; list += length + (list[length] != '\0'))
		if ((length = strcspn(list, separators)) == strlen(word) &&
		    strncmp(list, word, length) == 0)
			return true;
	return false;
}

/* NULL if there is no such file. */
static char *read_control(const char *cgroup, const char *name)
{
	AUTO(close) int fd = open(cgroup, O_PATH | O_CLOEXEC);
	char *text = NULL;

	file_read(fd, name, CONTROL_SIZE_MAX, &text, NULL);
	return text;
}

static int write_control(const char *cgroup, const char *name, const char *text)
{
	AUTO(close) int fd = open(cgroup, O_PATH | O_CLOEXEC);

	return fd < 0 ? -errno : file_write(fd, name, text);
}

static bool lists_controller(const char *cgroup, const char *file, enum run_resource resource)
{
	AUTO(free) char *list = read_control(cgroup, file);

	return list && has_word(list, controllers[resource], " \n");
}

static bool is_limited_in_v2(const struct sandbox *sandbox, enum run_resource resource)
{
	return limit_of(sandbox, resource) &&
	       lists_controller(cgroup_mount(), "cgroup.controllers", resource);
}

static int write_limit(struct request *request, const char *cgroup, enum run_resource resource,
		       uint64_t limit, bool v2)
{
	static const char *const files[][RUN_RESOURCE_COUNT] = {
		{ "pids.max", "memory.limit_in_bytes", "cpu.cfs_quota_us" },
		{ "pids.max", "memory.max", "cpu.max" },
	};
	char value[VALUE_SIZE];
	int err;

	snprintf(value, sizeof(value), "%" PRIu64, limit);
	err = write_control(cgroup, files[v2][resource], value);
	if (!err && resource == RUN_RESOURCE_MEMORY) {
		/* Or the workload would go on growing, in swap. */
		err = v2 ? write_control(cgroup, "memory.swap.max", "0")
			 : write_control(cgroup, "memory.memsw.limit_in_bytes", value);
		err = err == -ENOENT ? 0 : err;
	}
	return err ? request_fail(request, err, "cannot apply resources.%s in %s: %m",
				  controllers[resource], cgroup)
		   : 0;
}

/* Whether the cgroup itself, rather than one above it, holds its processes back. */
static bool imposes_limits(const char *cgroup)
{
	static const char *const files[] = { "pids.max",	"memory.max", "memory.high",
					     "memory.swap.max", "cpu.max",    "io.max",
					     "cpuset.cpus",	"cpuset.mems" };
	static const enum bpf_attach_type filters[] = { BPF_CGROUP_DEVICE, BPF_CGROUP_INET_EGRESS,
							BPF_CGROUP_INET_INGRESS };
	AUTO(close) int fd = open(cgroup, O_RDONLY | O_CLOEXEC);

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		AUTO(free) char *value = read_control(cgroup, files[i]);

		if (value && *value && *value != '\n' && !after_prefix(value, "max"))
			return true;
	}
	for (size_t i = 0; i < ARRAY_SIZE(filters); i++) {
		uint32_t count = 0;

		if (bpf_prog_query(fd, filters[i], 0, NULL, NULL, &count) || count)
			return true;
	}
	return false;
}

/*
 * A cgroup that holds processes cannot hand controllers down, unless it is the root. A limited
 * workload then goes beside its caller, provided that this frees it of nothing.
 */
static int choose_parent(struct request *request, const struct sandbox *sandbox, char *parent)
{
	bool limited = false;
	char enable[VALUE_SIZE];

	for (enum run_resource resource = 0; resource < RUN_RESOURCE_COUNT; resource++)
		limited |= is_limited_in_v2(sandbox, resource);
	if (limited && !streq(parent, cgroup_mount())) {
		if (imposes_limits(parent))
			return request_fail(
				request, EBUSY,
				"`resources` needs a cgroup beside %s, which would escape "
				"that one's limits; run osbpf from a cgroup below it, or "
				"with `systemd-run --user --scope -p TasksMax=infinity`",
				parent);
		*strrchr(parent, '/') = '\0';
	}
	for (enum run_resource resource = 0; limited && resource < RUN_RESOURCE_COUNT; resource++) {
		snprintf(enable, sizeof(enable), "+%s", controllers[resource]);
		if (is_limited_in_v2(sandbox, resource) &&
		    !lists_controller(parent, "cgroup.subtree_control", resource) &&
		    (!lists_controller(parent, "cgroup.controllers", resource) ||
		     write_control(parent, "cgroup.subtree_control", enable)))
			return request_fail(
				request, EOPNOTSUPP,
				"resources.%s needs the %s controller in %s; delegate it "
				"there, or remove the limit",
				controllers[resource], controllers[resource], parent);
	}
	return 0;
}

int run_cgroup_create(struct request *request, const struct sandbox *sandbox, const char *callers,
		      char ret_path[PATH_MAX])
{
	char parent[PATH_MAX];
	uint64_t unique;
	int err;

	snprintf(parent, sizeof(parent), "%s", callers);
	err = choose_parent(request, sandbox, parent);
	if (err)
		return err;
	/* Other instances make theirs here too. */
	arc4random_buf(&unique, sizeof(unique));
	if (snprintf(ret_path, PATH_MAX, "%s/osbpf-run-%016" PRIx64, parent, unique) >= PATH_MAX)
		return request_fail(request, ENAMETOOLONG, "the caller's cgroup: %m");
	if (mkdir(ret_path, CGROUP_MODE))
		return request_fail(request, errno, "cannot make a cgroup in %s: %m", parent);
	for (enum run_resource resource = 0; !err && resource < RUN_RESOURCE_COUNT; resource++)
		if (is_limited_in_v2(sandbox, resource))
			err = write_limit(request, ret_path, resource, limit_of(sandbox, resource),
					  true);
	if (err)
		rmdir(ret_path);
	return err;
}

/* `names` is a hierarchy's comma-separated controllers, and `path` a cgroup in it. */
static int find_v1_cgroup(const char *names, const char *path, char ret_path[PATH_MAX])
{
	static json_t *mount_points;
	char first[NAME_MAX];

	if (!json_object_get(mount_points, names)) {
		AUTO(fclose) FILE *mounts = setmntent("/proc/self/mounts", "re");

		mount_points = mount_points ?: json_object();
		snprintf(first, sizeof(first), "%.*s", (int)strcspn(names, ","), names);
		for (const struct mntent *entry; mounts && (entry = getmntent(mounts));)
			if (streq(entry->mnt_type, "cgroup") &&
			    has_word(entry->mnt_opts, first, ","))
				json_object_set_new(mount_points, names,
						    json_string(entry->mnt_dir));
	}
	if (!json_object_get(mount_points, names))
		return -ENOENT;
	return snprintf(ret_path, PATH_MAX, "%s%s", json_get_string(mount_points, names), path) <
			       PATH_MAX
		       ? 0
		       : -ENAMETOOLONG;
}

static json_t *add_tasks_file(struct message *clearance, const char *cgroup)
{
	AUTO(close) int fd = open(cgroup, O_PATH | O_CLOEXEC);

	return fd < 0 ? NULL
		      : run_plan_add_fd(clearance, openat(fd, "tasks", O_WRONLY | O_CLOEXEC));
}

struct v1_job {
	struct request *request;
	const struct sandbox *sandbox;
	const char *name;
	struct run_limiters *limiters;
	struct message *clearance;
};

static int add_limiter(const struct v1_job *job, const char *parent, enum run_resource resource)
{
	AUTO(free) char *path = NULL;
	int err;

	if (asprintf(&path, "%s/%s", parent, job->name) < 0) {
		path = NULL;
		return request_fail(job->request, ENOMEM, "%m");
	}
	/* Controllers may share a hierarchy. */
	if (mkdir(path, CGROUP_MODE) && errno != EEXIST)
		return request_fail(job->request, errno, "cannot make a cgroup in %s: %m", parent);
	err = write_limit(job->request, path, resource, limit_of(job->sandbox, resource), false);
	if (!err &&
	    json_append(job->clearance->body, "limited",
			json_pack("{s:o,s:o,s:s}", "tasks", add_tasks_file(job->clearance, path),
				  "parent",
				  run_plan_add_fd(job->clearance, open(parent, O_PATH | O_CLOEXEC)),
				  "name", job->name)))
		err = request_fail(job->request, errno, "cannot open %s: %m", path);
	job->limiters->paths[resource] = MOVE(path);
	return err;
}

/* Runtimes size their heaps and thread pools by these. The rest of a v1 cgroup is not the run's. */
static void add_limit_files(const struct v1_job *job, enum run_resource resource,
			    const char *callers)
{
	static const char *const files[RUN_RESOURCE_COUNT][LIMIT_FILES_MAX] = {
		{ "max" },
		{ "limit_in_bytes", "soft_limit_in_bytes", "usage_in_bytes", "stat" },
		{ "cfs_quota_us", "cfs_period_us", "shares" },
	};

	for (size_t i = 0; i < LIMIT_FILES_MAX && files[resource][i]; i++)
		json_append(job->clearance->body, "limit_files",
			    json_sprintf("%s/%s.%s", job->limiters->paths[resource] ?: callers,
					 controllers[resource], files[resource][i]));
}

/* `line` is "ID:CONTROLLERS:PATH". */
static int add_hierarchy(const struct v1_job *job, char *line, bool already_inside)
{
	const char *names = strsep(&line, ":") ? strsep(&line, ":") : NULL;
	char cgroup[PATH_MAX];
	int err = 0;

	if (!line || !*names)
		return 0;
	if (!already_inside &&
	    ((err = find_v1_cgroup(names, line, cgroup)) ||
	     json_append(job->clearance->body, "joined", add_tasks_file(job->clearance, cgroup))))
		return request_fail(job->request, err ?: errno,
				    "cannot join the caller's %s cgroup: %m", names);
	for (enum run_resource resource = 0; !err && resource < RUN_RESOURCE_COUNT; resource++) {
		if (!has_word(names, controllers[resource], ",") ||
		    find_v1_cgroup(names, line, cgroup))
			continue;
		if (limit_of(job->sandbox, resource))
			err = add_limiter(job, cgroup, resource);
		add_limit_files(job, resource, cgroup);
	}
	return err;
}

int run_cgroup_add_v1(struct request *request, const struct sandbox *sandbox, const char *name,
		      struct run_limiters *limiters, struct message *clearance)
{
	const struct v1_job job = { request, sandbox, name, limiters, clearance };
	AUTO(free) char *theirs = NULL;
	AUTO(free) char *ours = NULL;
	int err =
		file_read(request->caller.proc_fd, "cgroup", CONTROL_SIZE_MAX, &theirs, NULL)
			?: file_read(AT_FDCWD, "/proc/self/cgroup", CONTROL_SIZE_MAX, &ours, NULL);

	if (err)
		return request_fail(request, err, "cannot read the caller's cgroups: %m");
	for (char *rest = theirs, *line; !err && (line = strsep(&rest, "\n"));)
		err = add_hierarchy(&job, line, has_word(ours, line, "\n"));
	for (enum run_resource resource = 0; !err && resource < RUN_RESOURCE_COUNT; resource++)
		if (limit_of(sandbox, resource) && !limiters->paths[resource] &&
		    !is_limited_in_v2(sandbox, resource))
			err = request_fail(
				request, EOPNOTSUPP,
				"resources.%s needs the %s cgroup controller, which this "
				"host has not mounted; enable it, or remove the limit",
				controllers[resource], controllers[resource]);
	return err;
}

void run_limiters_remove(struct run_limiters *limiters)
{
	for (enum run_resource resource = 0; resource < RUN_RESOURCE_COUNT; resource++) {
		if (limiters->paths[resource])
			rmdir(limiters->paths[resource]);
		free(MOVE(limiters->paths[resource]));
	}
}
