// SPDX-License-Identifier: Apache-2.0
#include "controller/store.h"

#include "common/file.h"
#include "controller/core.h"

#include <inttypes.h>

#define STORE_DIRECTORY "sandboxes"
#define STORE_FORMAT 1
#define STORE_FILE_SIZE_MAX (1U << 30)
#define BOOT_ID_LENGTH 36

struct file_name {
	char text[32];
};

static int store_fd = -1;
/* Cgroup ids and resolved paths mean nothing after a reboot. */
static char boot_id[BOOT_ID_LENGTH + 1];

static struct file_name file_name(uint64_t id, const char *ending)
{
	struct file_name name;

	snprintf(name.text, sizeof(name.text), "%" PRIu64 ".%s", id, ending);
	return name;
}

int store_open(struct failure *failure)
{
	AUTO(free) char *id = NULL;
	int err = file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", BOOT_ID_LENGTH + 1, &id,
			    NULL);

	if (err)
		return fail(failure, err, "cannot read the boot id: %m");
	snprintf(boot_id, sizeof(boot_id), "%.*s", BOOT_ID_LENGTH, id);
	store_fd = directory_ensure(controller.state_fd, STORE_DIRECTORY, 0700);
	if (store_fd < 0)
		return fail(failure, store_fd, "cannot open %s/" STORE_DIRECTORY ": %m",
			    controller.state_dir);
	return 0;
}

/* Takes the reference to the record. */
static int save_record(const char *name, json_t *record, enum durability durability)
{
	AUTO(json_decref) json_t *owned = record;
	AUTO(free) char *text = NULL;

	if (json_object_set_new(owned, "format", json_integer(STORE_FORMAT)) ||
	    json_object_set_new(owned, "boot", json_string(boot_id)) ||
	    !(text = json_dumps(owned, JSON_COMPACT)))
		return -EILSEQ;
	return file_replace(store_fd, name, text, strlen(text), 0600, durability);
}

int store_save_sandbox(const struct sandbox *sandbox, struct failure *failure)
{
	struct file_name image_name = file_name(sandbox->id, "image");
	int err;

	/* An image must never be found beside a record that it was not compiled from. */
	unlinkat(store_fd, image_name.text, 0);
	err = save_record(file_name(sandbox->id, "sandbox").text,
			  json_pack("{s:I,s:I,s:s,s:I,s:b,s:b,s:O,s:O}", "id",
				    (json_int_t)sandbox->id, "owner", (json_int_t)sandbox->owner,
				    "name", sandbox->name, "revision",
				    (json_int_t)sandbox->revision, "transient", sandbox->transient,
				    "uses_lsm", sandbox->uses_lsm, "settings", sandbox->settings,
				    "sources", sandbox->sources),
			  sandbox->transient ? SURVIVES_CRASH : SURVIVES_POWER_LOSS);
	if (!err && !sandbox->fault)
		err = file_replace(store_fd, image_name.text, sandbox->image->mapping,
				   sandbox->image->size, 0600, SURVIVES_CRASH);
	if (err)
		return fail(failure, err, "cannot store the sandbox in %s: %m",
			    controller.state_dir);
	return 0;
}

void store_remove_sandbox(const struct sandbox *sandbox)
{
	unlinkat(store_fd, file_name(sandbox->id, "image").text, 0);
	unlinkat(store_fd, file_name(sandbox->id, "sandbox").text, 0);
}

int store_save_member(const struct member *member)
{
	return save_record(file_name(member->cgroup_id, "member").text,
			   json_pack("{s:I,s:s,s:s,s:I,s:O}", "sandbox",
				     (json_int_t)member->sandbox->id, "kind",
				     member_kind_name(member->kind), "path", member->path, "cgroup",
				     (json_int_t)member->cgroup_id, "details", member->details),
			   SURVIVES_CRASH);
}

void store_remove_member(const struct member *member)
{
	unlinkat(store_fd, file_name(member->cgroup_id, "member").text, 0);
}

static bool is_of_this_boot(const json_t *record)
{
	return streq(json_get_string(record, "boot") ?: "", boot_id);
}

/* -ESTALE for a record that has ended with an earlier boot. */
static int read_record(const char *name, json_t **ret_record)
{
	AUTO(json_decref) json_t *record = NULL;
	AUTO(free) char *text = NULL;
	size_t size;
	int err = file_read(store_fd, name, STORE_FILE_SIZE_MAX, &text, &size);

	if (err)
		return err;
	/* A power loss leaves zeros or nothing in what was not meant to survive one. */
	if (!*text)
		return -ESTALE;
	record = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);
	if (!record)
		return -EBADMSG;
	if (json_get_integer(record, "format") != STORE_FORMAT)
		return -EPROTONOSUPPORT;
	*ret_record = MOVE(record);
	return 0;
}

typedef int record_reader(json_t *record, void *context, struct failure *failure);

static int read_records(const char *ending, record_reader *read, void *context,
			struct failure *failure)
{
	struct dirent **entries;
	int count = scandirat(store_fd, ".", &entries, NULL, versionsort);
	int err = 0;

	if (count < 0)
		return fail(failure, errno, "cannot list the stored sandboxes: %m");
	for (int i = 0; i < count; i++) {
		AUTO(free) struct dirent *entry = entries[i];
		AUTO(json_decref) json_t *record = NULL;

		if (err || !streq(strchrnul(entry->d_name, '.'), ending))
			continue;
		failure->text[0] = '\0';
		err = read_record(entry->d_name, &record) ?: read(record, context, failure);
		if (err == -ESTALE)
			err = unlinkat(store_fd, entry->d_name, 0) ? -errno : 0;
		if (err)
			failure_record(failure, err, "cannot restore %s/" STORE_DIRECTORY "/%s: %s",
				       controller.state_dir, entry->d_name,
				       *failure->text		 ? failure->text
				       : err == -EPROTONOSUPPORT ? "a later release wrote it"
								 : strerror(-err));
	}
	free(entries);
	return err;
}

static struct image *read_image(uint32_t id)
{
	AUTO(free) char *bytes = NULL;
	AUTO(close) int fd = -1;
	struct image *image;
	size_t size;

	if (file_read(store_fd, file_name(id, "image").text, STORE_FILE_SIZE_MAX, &bytes, &size))
		return NULL;
	fd = memfd_from_bytes("osbpf-image", bytes, size);
	if (fd < 0 || image_map(fd, &image))
		return NULL;
	image->fd = MOVE_FD(fd);
	return image;
}

struct sandbox_taker {
	int (*take)(struct sandbox *sandbox, struct failure *failure);
};

static int read_sandbox(json_t *record, void *context, struct failure *failure)
{
	AUTO(sandbox_free) struct sandbox *sandbox = calloc(1, sizeof(*sandbox));
	const struct sandbox_taker *taker = context;
	json_int_t id, owner, revision;
	int transient, uses_lsm;
	const char *name;

	if (!sandbox)
		return -ENOMEM;
	if (json_unpack(record, "{s:I,s:I,s:s,s:I,s:b,s:b,s:O,s:O}", "id", &id, "owner", &owner,
			"name", &name, "revision", &revision, "transient", &transient, "uses_lsm",
			&uses_lsm, "settings", &sandbox->settings, "sources", &sandbox->sources))
		return -EBADMSG;
	sandbox->id = (uint32_t)id;
	sandbox->owner = (uid_t)owner;
	sandbox->revision = (uint32_t)revision;
	sandbox->transient = transient;
	sandbox->uses_lsm = uses_lsm;
	snprintf(sandbox->name, sizeof(sandbox->name), "%s", name);

	if (is_of_this_boot(record)) {
		sandbox->image = read_image(sandbox->id);
	} else if (transient) {
		store_remove_sandbox(sandbox);
		return 0;
	}
	return taker->take(MOVE(sandbox), failure);
}

int store_read_sandboxes(int (*take)(struct sandbox *, struct failure *), struct failure *failure)
{
	return read_records(".sandbox", read_sandbox, &(struct sandbox_taker){ take }, failure);
}

static int read_member(json_t *record, void *context UNUSED, struct failure *failure UNUSED)
{
	json_int_t sandbox_id, cgroup_id;
	const char *kind_name, *path;
	struct sandbox *sandbox;
	struct member *member;
	json_t *details;

	if (json_unpack(record, "{s:I,s:s,s:s,s:I,s:o}", "sandbox", &sandbox_id, "kind", &kind_name,
			"path", &path, "cgroup", &cgroup_id, "details", &details))
		return -EBADMSG;
	sandbox = sandbox_by_id((uint32_t)sandbox_id);
	if (!sandbox || !is_of_this_boot(record))
		return -ESTALE;
	for (enum member_kind kind = MEMBER_RUN; kind <= MEMBER_ATTACHED_CGROUP; kind++)
		if (streq(kind_name, member_kind_name(kind)))
			return member_track(sandbox, kind, path, (uint64_t)cgroup_id, details,
					    &member);
	return -EBADMSG;
}

int store_read_members(struct failure *failure)
{
	return read_records(".member", read_member, NULL, failure);
}
