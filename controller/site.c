// SPDX-License-Identifier: Apache-2.0
#include "controller/site.h"

#include "bpf/abi_net.h"
#include "common/file.h"
#include "controller/boundary.h"
#include "controller/events.h"

#include <pwd.h>
#include <sha2.h>
#include <utlist.h>

#define SITE_FILE "site.json"
#define SITE_FORMAT 1
/* The map of address ranges is this many times the size of the others. */
#define RANGES_PER_ROW 16
/* Paths are stored in pages, which hold at least this much of them. */
#define PATH_BYTES_PER_ROW 256
#define SITE_SIZE_MAX (32U << 20)

enum quota {
	QUOTA_SANDBOXES,
	QUOTA_RUNS,
	QUOTA_ENDPOINTS,
	QUOTA_TABLES,
	QUOTA_POLICY_KIB,
	QUOTA_COUNT
};

static const struct {
	const char *key;
	json_int_t usual;
} quotas[QUOTA_COUNT] = {
	[QUOTA_SANDBOXES] = { "sandboxes", 1024 },	  [QUOTA_RUNS] = { "runs", 2048 },
	[QUOTA_ENDPOINTS] = { "endpoints", 40000 },	  [QUOTA_TABLES] = { "tables", 10000 },
	[QUOTA_POLICY_KIB] = { "policy-kib", 256 << 10 },
};

/* The quotas that were set, and "boundary". */
static json_t *site;
/* Changes with the boundary, and so voids each sandbox's `site_approval`. */
static uint32_t boundary_serial = 1;

int site_start(struct failure *failure)
{
	AUTO(free) char *text = NULL;
	int err = file_read(controller.state_fd, SITE_FILE, SITE_SIZE_MAX, &text, NULL);

	site = err == -ENOENT ? json_pack("{s:i}", "format", SITE_FORMAT)
			      : json_loads(text, JSON_REJECT_DUPLICATES, NULL);
	if (json_get_integer(site, "format") != SITE_FORMAT)
		return fail(failure, EBADMSG,
			    "%s/" SITE_FILE " is damaged, or a later release wrote it",
			    controller.state_dir);
	return 0;
}

static json_int_t limit_of(enum quota quota)
{
	const json_t *set = json_object_get(site, quotas[quota].key);

	return set ? json_integer_value(set) : quotas[quota].usual;
}

/* What the policy takes of the fullest of the kernel's other maps, which all users share. */
static size_t table_rows(const struct image *image)
{
	size_t pages = howmany(image->exec_cell_count, OSBPF_PAGE_CELLS) +
		       howmany(image->binary_cell_count, OSBPF_PAGE_CELLS);
	size_t path_bytes = 0;

	for (uint32_t i = 0; i < image->file_count; i++)
		path_bytes += strlen(image_text(image, image->files[i].path));
	for (uint32_t i = 0; i < image->socket_count; i++)
		path_bytes += strlen(image_text(image, image->sockets[i].path));
	return MAX(MAX(pages, image->binary_count),
		   MAX(image->prefix_count / RANGES_PER_ROW, path_bytes / PATH_BYTES_PER_ROW));
}

static void measure(const json_t *settings, const json_t *sources, const struct image *image,
		    json_int_t ret_shares[QUOTA_COUNT])
{
	const json_t *boundary = json_object_get(json_object_get(settings, "boundary"), "base64");
	size_t size = json_string_length(boundary) + sandbox_sources_size(sources) + image->size;

	ret_shares[QUOTA_SANDBOXES] = 1;
	ret_shares[QUOTA_RUNS] = 0;
	ret_shares[QUOTA_ENDPOINTS] = image->grant_count + image->settings->listen_ports.count;
	ret_shares[QUOTA_TABLES] = (json_int_t)table_rows(image);
	ret_shares[QUOTA_POLICY_KIB] = (json_int_t)(size >> 10);
}

static json_int_t share_of(struct sandbox *sandbox, enum quota quota)
{
	const struct member *member;
	json_int_t count;

	_Static_assert(ARRAY_SIZE(sandbox->site_shares) == QUOTA_COUNT, "one for each quota");
	if (quota == QUOTA_RUNS) {
		DL_COUNT(sandbox->members, member, count);
		return count;
	}
	if (!sandbox->site_shares[QUOTA_SANDBOXES])
		measure(sandbox->settings, sandbox->sources, sandbox->image, sandbox->site_shares);
	return sandbox->site_shares[quota];
}

/* `added` takes the place of what `replaced`, if any, uses. */
static int check_quota(struct request *request, enum quota quota, const struct sandbox *replaced,
		       json_int_t added)
{
	json_int_t total = added, freed = INT64_MIN;

	for (struct sandbox *box = sandbox_first(); box; box = sandbox_next(box)) {
		if (box == replaced)
			freed = share_of(box, quota);
		else if (box->owner == request->caller.peer.uid)
			total += share_of(box, quota);
	}
	/* Someone who is over a lowered quota can still give up rights. */
	if (total <= limit_of(quota) || added <= freed)
		return 0;
	return request_fail(
		request, EDQUOT,
		"that would make %lld %s, and this host allows each user %lld; root can "
		"raise it with `osbpf site --%s`",
		total, quotas[quota].key, limit_of(quota), quotas[quota].key);
}

struct trial {
	const json_t *boundary;
	const struct image *image;
	struct policy_context context;
	const struct account *account;
};

static int hold_trial(void *context, struct message *result UNUSED, struct failure *failure)
{
	const struct trial *trial = context;

	return boundary_check(trial->boundary, trial->image, &trial->context, trial->account,
			      failure);
}

/* Nothing that the user chooses may move the boundary: no working directory, $HOME or alias. */
static int check_boundary(struct request *request, const struct account *account, json_t *settings,
			  const struct image *image)
{
	struct trial trial = { json_object_get(site, "boundary"), image, sandbox_base_context(),
			       account };
	const struct passwd *user = trial.boundary ? getpwuid(account->uid) : NULL;
	AUTO(free) char *home = user ? strdup(user->pw_dir) : NULL;
	char digest[SHA256_DIGEST_STRING_LENGTH];
	const struct message *result;

	if (!trial.boundary)
		return 0;
	if (image->mount_count)
		return request_fail(request, EINVAL,
				    "--mount cannot be used under this host's boundary");
	trial.context.home = home;
	trial.context.gpu = json_get_flag(settings, "gpu");
	/* A proof is of the image: the same text gives another once a link has been repointed. */
	SHA256Data(image->mapping, image->size, digest);
	return request_run_job(request,
			       json_pack("[O,s,I]", settings, digest, (json_int_t)boundary_serial),
			       &(struct job){ hold_trial, &trial, -1 }, &result)
		       ?: worker_outcome(result, &request->failure);
}

int site_admit_policy(struct request *request, const struct sandbox *sandbox,
		      const struct draft *draft)
{
	const struct account *caller = &request->caller.peer;
	json_int_t shares[QUOTA_COUNT];
	int err = 0;

	if (caller_is_root(&request->caller))
		return 0;
	measure(draft->settings, draft->sources, draft->image, shares);
	for (enum quota quota = 0; !err && quota < QUOTA_COUNT; quota++)
		if (quota != QUOTA_RUNS)
			err = check_quota(request, quota, sandbox, shares[quota]);
	err = err ?: check_boundary(request, caller, draft->settings, draft->image);
	request->bad_input = err == -EINVAL;
	return err;
}

static int approve(struct request *request, struct sandbox *sandbox, const struct account *account)
{
	int err = sandbox->site_approval == boundary_serial
			  ? 0
			  : check_boundary(request, account, sandbox->settings, sandbox->image);

	sandbox->site_approval = err ? 0 : boundary_serial;
	return err;
}

/* A command that has just ended may not have been reaped yet. */
static int check_runs(struct request *request)
{
	json_int_t ended = 0;
	const struct member *member;

	if (check_quota(request, QUOTA_RUNS, NULL, 1) == 0)
		return 0;
	for (const struct sandbox *box = sandbox_first(); box; box = sandbox_next(box))
		DL_FOREACH(box->members, member)
			ended += box->owner == request->caller.peer.uid &&
				 member->kind == MEMBER_RUN && !member_is_occupied(member);
	return check_quota(request, QUOTA_RUNS, NULL, 1 - ended);
}

int site_admit_member(struct request *request, const struct sandbox *sandbox)
{
	if (caller_is_root(&request->caller))
		return 0;
	return check_runs(request)
		       ?: sandbox
			  ? approve(request, sandbox_by_id(sandbox->id), &request->caller.peer)
			  : 0;
}

static void list_excesses(struct request *request)
{
	for (struct sandbox *box = sandbox_first(); box; box = sandbox_next(box)) {
		AUTO(account_clear)
		struct account owner = { box->owner, ACCOUNT_NOBODY, .groups = NULL };

		account_lookup(box->owner, &owner);
		if (box->owner != 0 && approve(request, box, &owner))
			request_notice(request, "%u/%s: %s", box->owner, box->name,
				       request->failure.text);
	}
}

static int apply_changes(struct request *request, const json_t *changes, json_t *next)
{
	const json_t *given = json_object_get(changes, "boundary");
	struct policy_context context = sandbox_base_context();
	json_t *boundary = NULL;
	int err;

	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++)
		if (json_is_integer(json_object_get(changes, quotas[quota].key)))
			json_object_set(next, quotas[quota].key,
					json_object_get(changes, quotas[quota].key));
	if (json_is_null(given))
		json_object_del(next, "boundary");
	if (!json_is_object(given))
		return 0;

	context.home = "/root";
	err = sandbox_source_receive(request, given, &boundary);
	if (!err && json_object_set_new(next, "boundary", boundary))
		err = -ENOMEM;
	err = err
		      ?: boundary_check(boundary, NULL, &context, &request->caller.peer,
					&request->failure);
	request->bad_input = err == -EINVAL;
	return err;
}

static int change(struct request *request, const json_t *changes)
{
	AUTO(json_decref) json_t *next = json_copy(site);
	AUTO(free) char *text = NULL;
	int err;

	if (!caller_is_root(&request->caller))
		return request_fail(request, EPERM, "only root may change the site's limits");
	err = apply_changes(request, changes, next);
	if (err)
		return err;
	text = json_dumps(next, JSON_COMPACT);
	err = text ? file_replace(controller.state_fd, SITE_FILE, text, strlen(text), 0600,
				  SURVIVES_POWER_LOSS)
		   : -ENOMEM;
	if (err)
		return request_fail(request, err, "cannot store the site's limits: %m");

	json_decref(site);
	site = MOVE(next);
	events_note(
		AUDIT_KIND_POLICY, NULL, &request->caller, "site",
		"%lld sandboxes, %lld runs, %lld endpoints, %lld table rows, %lld KiB; boundary %s",
		limit_of(QUOTA_SANDBOXES), limit_of(QUOTA_RUNS), limit_of(QUOTA_ENDPOINTS),
		limit_of(QUOTA_TABLES), limit_of(QUOTA_POLICY_KIB),
		json_get_string(json_object_get(site, "boundary"), "name") ?: "none");
	if (json_object_get(changes, "boundary")) {
		boundary_serial++;
		list_excesses(request);
	}
	return 0;
}

static json_t *describe_boundary(const json_t *boundary)
{
	AUTO(free) const char *text = NULL;
	struct policy_source source;

	if (!boundary || sandbox_source_decode(boundary, &source))
		return json_null();
	text = source.text;
	return json_pack("{s:s,s:o?}", "name", source.name, "text",
			 json_stringn(text, source.size));
}

static int handle_site(struct request *request)
{
	const json_t *changes = json_object_get(request->message.body, "changes");
	int err = json_object_size(changes) ? change(request, changes) : 0;
	json_t *limits;

	if (err)
		return err;
	limits = json_pack("{s:o}", "boundary",
			   describe_boundary(json_object_get(site, "boundary")));
	for (enum quota quota = 0; quota < QUOTA_COUNT; quota++)
		json_object_set_new(limits, quotas[quota].key, json_integer(limit_of(quota)));
	return json_object_set_new(request->reply.body, "site", limits) ? -ENOMEM : 0;
}

REQUEST_HANDLER("site", handle_site);
