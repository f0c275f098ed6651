/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/provider_store.h"

#include "common/channel.h"
#include "common/file.h"
#include "controller/controller.h"
#include "policy-compiler/profile.h"

#define RECORD_FORMAT 1

static int open_owner(uid_t owner, struct failure *failure)
{
	AUTO(close) int store = directory_ensure(controller.state_fd, "secrets", S_IRWXU);
	char name[sizeof("4294967295")];
	int directory;

	snprintf(name, sizeof(name), "%u", owner);
	directory = store < 0 ? store : directory_ensure(store, name, S_IRWXU);
	return directory < 0 ? fail(failure, directory, "cannot open the store of secrets: %m")
			     : directory;
}

int provider_store_read(uid_t owner, const char *name, json_t **ret_record, struct failure *failure)
{
	AUTO(close) int directory = open_owner(owner, failure);
	AUTO(json_decref) json_t *record = NULL;
	AUTO(free_secret) char *text = NULL;
	int err = -ENOENT;

	if (directory < 0)
		return directory;
	if (name && provider_name_is_valid(name))
		err = file_read(directory, name, MESSAGE_SIZE_MAX, &text, NULL);
	if (err == -ENOENT)
		return fail(failure, EINVAL,
			    "there is no provider named '%s'; see `osbpf provider list`",
			    name ?: "");
	if (err)
		return fail(failure, err, "cannot read provider '%s': %m", name);

	record = json_loads(text, 0, NULL);
	if (json_get_integer(record, "format") != RECORD_FORMAT)
		return fail(
			failure, EBADMSG,
			"provider '%s' is damaged or from another version of osbpf; add it again",
			name);
	*ret_record = MOVE(record);
	return 0;
}

int provider_store_write(uid_t owner, json_t *record, struct failure *failure)
{
	AUTO(close) int directory = open_owner(owner, failure);
	const char *name = json_get_string(record, "name");
	AUTO(free_secret) char *text = NULL;
	int err = -ENOMEM;

	if (directory < 0)
		return directory;
	if (!json_object_set_new(record, "format", json_integer(RECORD_FORMAT)))
		text = json_dumps(record, JSON_COMPACT);
	if (text)
		err = file_replace(directory, name, text, strlen(text), S_IRUSR | S_IWUSR,
				   SURVIVES_POWER_LOSS);
	return err ? fail(failure, err, "cannot store provider '%s': %m", name) : 0;
}

int provider_store_remove(uid_t owner, const char *name, struct failure *failure)
{
	AUTO(close) int directory = open_owner(owner, failure);

	if (directory < 0)
		return directory;
	if (unlinkat(directory, name, 0) || fsync(directory))
		return fail(failure, errno, "cannot remove provider '%s': %m", name);
	return 0;
}

static int is_record(const struct dirent *entry)
{
	return provider_name_is_valid(entry->d_name);
}

int provider_store_list(uid_t owner, json_t **ret_names, struct failure *failure)
{
	AUTO(close) int directory = open_owner(owner, failure);
	AUTO(free) struct dirent **entries = NULL;
	int count;

	if (directory < 0)
		return directory;
	count = scandirat(directory, ".", &entries, is_record, alphasort);
	if (count < 0)
		return fail(failure, errno, "cannot list the providers: %m");

	*ret_names = json_array();
	for (int i = 0; i < count; i++) {
		json_array_append_new(*ret_names, json_string(entries[i]->d_name));
		free(entries[i]);
	}
	return 0;
}
