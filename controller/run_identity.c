// SPDX-License-Identifier: Apache-2.0
#include "controller/run_identity.h"

#include "common/file.h"
#include "policy-compiler/image.h"

#include <grp.h>
#include <pwd.h>

#define DATA_DIRECTORY "data"
#define DEFAULT_NAME "sandbox"
#define DEFAULT_SHELL "/bin/sh"
#define ID_TEXT_SIZE 16

static uid_t default_uid(uid_t caller)
{
	return caller ?: ACCOUNT_NOBODY;
}

static bool parse_id(const char *text, id_t *ret_id)
{
	if (text[strspn(text, "0123456789")])
		return false;
	*ret_id = (id_t)strtoul(text, NULL, 10);
	return true;
}

static int copy_account(const struct account *from, struct account *ret_account)
{
	gid_t *groups = calloc(from->group_count + 1, sizeof(*groups));

	if (!groups)
		return -ENOMEM;
	for (size_t i = 0; i < from->group_count; i++)
		groups[i] = from->groups[i];
	*ret_account = (struct account){ from->uid, from->gid, groups, from->group_count };
	return 0;
}

static int refuse(struct request *request, const struct image *image, const char *key,
		  const char *value, const char *why)
{
	struct location at = image->settings->run_as_at;

	return request_reject(request, "%s:%u:%u: %s: %s %s", image_source_name(image, at), at.line,
			      at.column, key, value, why);
}

static int choose_user(struct request *request, const struct image *image, struct account *account)
{
	const char *name = image_text(image, image->settings->run_as_user);
	const struct account *caller = &request->caller.user;
	id_t uid = default_uid(caller->uid);
	const struct passwd *user;

	if (*name && !parse_id(name, &uid)) {
		if (!(user = getpwnam(name)))
			return refuse(request, image, "run_as_user", name, "is not a user here");
		uid = user->pw_uid;
	}
	if (uid == 0)
		return refuse(request, image, "run_as_user", name, "is root, which no workload is");
	if (uid == caller->uid)
		return copy_account(caller, account);
	if (!caller_is_root(&request->caller))
		return refuse(
			request, image, "run_as_user", name,
			"is another user, whom only root may name; write `sandbox` for yourself");
	if (uid == ACCOUNT_NOBODY || account_lookup(uid, account))
		*account = (struct account){ .uid = uid, .gid = uid };
	return 0;
}

static bool is_in_group(const struct account *account, gid_t gid)
{
	for (size_t i = 0; i < account->group_count; i++)
		if (account->groups[i] == gid)
			return true;
	return account->gid == gid;
}

static int choose_group(struct request *request, const struct image *image, struct account *account)
{
	const char *name = image_text(image, image->settings->run_as_group);
	const struct group *group;
	id_t gid = account->gid;

	if (!*name)
		return 0;
	if (!parse_id(name, &gid)) {
		if (!(group = getgrnam(name)))
			return refuse(request, image, "run_as_group", name, "is not a group here");
		gid = group->gr_gid;
	}
	if (gid == 0)
		return refuse(request, image, "run_as_group", name, "is root's group");
	if (!caller_is_root(&request->caller) && !is_in_group(account, gid))
		return refuse(request, image, "run_as_group", name,
			      "is not one of your groups; only root may name another");
	account->gid = gid;
	return 0;
}

int run_choose_account(struct request *request, const struct sandbox *sandbox,
		       struct account *ret_account)
{
	AUTO(account_clear) struct account account = {};
	const struct image_settings *settings = sandbox->image->settings;
	int err;

	/* Or the owner could choose, with root's authority, whom root's command runs as. */
	if (sandbox->owner && sandbox->owner != request->caller.user.uid &&
	    (settings->run_as_user || settings->run_as_group))
		return request_reject(request,
				      "'%s' is another user's, and names an account; "
				      "run the command as that user",
				      sandbox->name);
	err = choose_user(request, sandbox->image, &account)
		      ?: choose_group(request, sandbox->image, &account);

	if (!err)
		*ret_account = MOVE_LEAVING(account, (struct account){});
	return err;
}

/* NULL for what cannot be a field of /etc/passwd. */
static json_t *field(const char *text)
{
	return text && *text && !strpbrk(text, ":\n") ? json_string(text) : NULL;
}

static void add_group_name(json_t *object, gid_t gid, const char *otherwise)
{
	const struct group *group = getgrgid(gid);
	json_t *name = field(group ? group->gr_name : otherwise);

	if (name)
		json_append(object, "group_names",
			    json_pack("{s:I,s:o}", "gid", (json_int_t)gid, "name", name));
}

static void add_names(json_t *object, const struct account *account)
{
	const struct passwd *user = getpwuid(account->uid);
	/* tmux and editors start $SHELL, so that of a locked account will not do. */
	bool has_shell =
		user && !strstr(user->pw_shell, "nologin") && !strstr(user->pw_shell, "false");

	json_object_set_new(object, "name",
			    field(user ? user->pw_name : NULL) ?: json_string(DEFAULT_NAME));
	json_object_set_new(object, "shell",
			    field(has_shell ? user->pw_shell : NULL) ?: json_string(DEFAULT_SHELL));
	add_group_name(object, account->gid, DEFAULT_NAME);
	for (size_t i = 0; i < account->group_count; i++)
		if (account->groups[i] != account->gid)
			add_group_name(object, account->groups[i], NULL);
}

json_t *run_account_to_json(const struct account *account, bool with_names)
{
	json_t *object = json_pack("{s:I,s:I}", "uid", (json_int_t)account->uid, "gid",
				   (json_int_t)account->gid);

	for (size_t i = 0; i < account->group_count; i++) {
		if (json_append(object, "groups", json_integer(account->groups[i]))) {
			json_decref(object);
			return NULL;
		}
	}
	if (with_names)
		add_names(object, account);
	return object;
}

int run_open_data(struct request *request, const struct sandbox *sandbox, const char *name,
		  const struct account *account, char ret_path[PATH_MAX])
{
	AUTO(close) int data_fd = directory_ensure(controller.state_fd, DATA_DIRECTORY, 0711);
	AUTO(close) int owner_fd = -1;
	AUTO(close) int fd = -1;
	char leaf[SANDBOX_NAME_MAX + 1 + ID_TEXT_SIZE];
	char owner[ID_TEXT_SIZE];
	struct stat status;

	snprintf(owner, sizeof(owner), "%u", sandbox->owner);
	/* No user takes over the files of another who ran under the same name. */
	if (account->uid == default_uid(sandbox->owner))
		snprintf(leaf, sizeof(leaf), "%s", name);
	else
		snprintf(leaf, sizeof(leaf), "%s@%u", name, account->uid);
	snprintf(ret_path, PATH_MAX, "%s/" DATA_DIRECTORY "/%s/%s", controller.state_dir, owner,
		 leaf);

	owner_fd = data_fd < 0 ? data_fd : directory_ensure(data_fd, owner, 0755);
	fd = owner_fd < 0 ? owner_fd : directory_ensure(owner_fd, leaf, 0700);
	if (fd < 0 || fstat(fd, &status) ||
	    (status.st_uid != account->uid &&
	     fchownat(fd, "", account->uid, account->gid, AT_EMPTY_PATH)))
		return request_fail(request, fd < 0 ? fd : errno, "cannot make %s: %m", ret_path);
	return MOVE_FD(fd);
}
