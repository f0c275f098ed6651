// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/system_files.h"

#include "common/trust.h"
#include "loader/monitor/layers.h"
#include "loader/monitor/mounts.h"

#define ACCOUNT_FILE_SIZE_MAX (64U << 20)
#define ACCOUNT_FILE_MODE 0644

/* Debian's, Red Hat's and SUSE's. */
static const char *const system_bundles[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/var/lib/ca-certificates/ca-bundle.pem",
};

const char *system_files_home(void)
{
	const char *home = policy_text(monitor.image->settings->home);

	return *home ? home : "/tmp";
}

static void write_users(FILE *stream)
{
	const json_t *workload = plan_get("workload");

	fprintf(stream, "%s:x:%u:%u::%s:%s\n", json_get_string(workload, "name"),
		monitor.workload.uid, monitor.workload.gid, system_files_home(),
		json_get_string(workload, "shell"));
}

static void write_groups(FILE *stream)
{
	const json_t *workload = plan_get("workload");
	const json_t *group;
	size_t i;

	json_array_foreach(json_object_get(workload, "group_names"), i, group)
		fprintf(stream, "%s:x:%" JSON_INTEGER_FORMAT ":%s\n",
			json_get_string(group, "name"), json_get_integer(group, "gid"),
			json_get_string(workload, "name"));
}

/* Returns 1 if the workload can read a regular file at `path`, which is then worth replacing. */
static int read_as_workload(const char *path, char **ret_text)
{
	AUTO(close) int fd = -1;
	bool usable;

	account_enter(&monitor.workload);
	fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
	usable = file_type(fd) == S_IFREG &&
		 fd_read_all(fd, ACCOUNT_FILE_SIZE_MAX, ret_text, NULL) == 0;
	account_leave();
	return usable;
}

/* The new entries come first, and so win; the host's still name the owners of files. */
static int add_account_file(int scratch, const char *path, void (*write_entries)(FILE *))
{
	AUTO(free) char *host_entries = NULL;
	AUTO(fclose) FILE *stream = NULL;
	int fd;

	if (!read_as_workload(path, &host_entries))
		return 0;
	fd = openat(scratch, basename(path), O_WRONLY | O_CREAT | O_CLOEXEC, ACCOUNT_FILE_MODE);
	stream = fd < 0 ? NULL : fdopen(fd, "w");
	if (!stream)
		return layer_add(path, LAYER_SHARED, -errno);
	write_entries(stream);
	fputs(host_entries, stream);
	return layer_add(path, LAYER_SHARED, fflush(stream) ? -errno : tree_clone(fd, 0));
}

static int add_bundle(void)
{
	char path[PATH_MAX];
	AUTO(close) int bundle = -1;

	snprintf(path, sizeof(path), "%s/" TRUST_DIRECTORY "/" TRUST_BUNDLE,
		 json_string_value(plan_get("state")));
	bundle = monitor_open_as_caller(AT_FDCWD, path);
	for (size_t i = 0; bundle >= 0 && i < ARRAY_SIZE(system_bundles); i++) {
		AUTO(close) int target = monitor_open_as_caller(AT_FDCWD, system_bundles[i]);

		if (target >= 0)
			return layer_add(system_bundles[i], LAYER_SHARED,
					 tree_clone(bundle, MOUNT_ATTR_RDONLY));
	}
	return 0;
}

int system_files_add(const char *hiding_place)
{
	AUTO(close) int scratch = tree_new("tmpfs", (const char *[]){ "mode", "700", NULL }, 0);
	AUTO(close) int place = path_open(AT_FDCWD, hiding_place);
	int err = tree_attach(scratch, place);

	if (err)
		return monitor_fail(err, "cannot mount on %s: %m", hiding_place);
	err = add_account_file(scratch, "/etc/passwd", write_users);
	err = err ?: add_account_file(scratch, "/etc/group", write_groups);
	return err ?: add_bundle();
}
