// SPDX-License-Identifier: Apache-2.0
/* A sandbox's proposals are one file beside the log: {"version", "last", "items"}, oldest first. */
#include "controller/proposals.h"

#include "common/file.h"
#include "common/text.h"
#include "controller/audit/rule.h"
#include "controller/events_source.h"
#include "controller/proposal_review.h"
#include "controller/store.h"
#include "loader/kernel.h"

#define BOOK_VERSION 1
#define BOOK_SIZE_MAX (16U << 20)
/* For drafts and for the workload's own apart, so that neither crowds the other out. */
#define PENDING_MAX 64
#define DECIDED_MAX 128
#define BY_DENIAL "denial"
#define BY_AGENT "agent"

struct book_name {
	char text[sizeof("proposals.4294967295")];
};

static struct book_name book_name(const struct sandbox *sandbox)
{
	struct book_name name;

	snprintf(name.text, sizeof(name.text), "proposals.%u", sandbox->id);
	return name;
}

/* NULL if the stored one cannot be read: starting afresh would use its ids again. */
static json_t *book_of(const struct sandbox *sandbox)
{
	struct source *source = source_by_id(sandbox->id);
	AUTO(free) char *text = NULL;
	int err;

	if (!source || source->proposals)
		return source ? source->proposals : NULL;
	err = file_read(events_directory_fd(), book_name(sandbox).text, BOOK_SIZE_MAX, &text, NULL);
	if (err == -ENOENT)
		source->proposals =
			json_pack("{s:i, s:i, s:[]}", "version", BOOK_VERSION, "last", 0, "items");
	else if (!err)
		source->proposals = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
	if (json_get_integer(source->proposals, "version") != BOOK_VERSION)
		json_decref(MOVE(source->proposals));
	return source->proposals;
}

static json_t *items_of(const struct sandbox *sandbox)
{
	return json_object_get(book_of(sandbox), "items");
}

/* On failure, what is in memory goes back to what is stored. */
static int save(const struct sandbox *sandbox)
{
	AUTO(free) char *text = json_dumps(book_of(sandbox), JSON_COMPACT);
	int err = text ? file_replace(events_directory_fd(), book_name(sandbox).text, text,
				      strlen(text), S_IRUSR | S_IWUSR, SURVIVES_POWER_LOSS)
		       : -ENOMEM;

	if (err)
		json_decref(MOVE(source_by_id(sandbox->id)->proposals));
	return err;
}

void proposals_forget(const struct sandbox *sandbox)
{
	unlinkat(events_directory_fd(), book_name(sandbox).text, 0);
}

static bool has(const json_t *proposal, const char *key, const char *value)
{
	return streq(json_get_string(proposal, key) ?: "", value);
}

json_t *proposals_find(const struct sandbox *sandbox, const char *id)
{
	json_t *proposal;
	size_t i;

	json_array_foreach(items_of(sandbox), i, proposal)
		if (has(proposal, "id", id))
			return proposal;
	return NULL;
}

/* An approved one does not count, since a reload may have dropped it. */
static const json_t *find_same(const struct sandbox *sandbox, const json_t *rule)
{
	const json_t *proposal;
	size_t i;

	json_array_foreach(items_of(sandbox), i, proposal)
		if (!has(proposal, "status", "approved") &&
		    json_equal(json_object_get(proposal, "rule"), rule))
			return proposal;
	return NULL;
}

static const json_t *add(const struct sandbox *sandbox, const json_t *rule, const char *by,
			 const char *intent, struct failure *failure)
{
	json_t *book = book_of(sandbox), *proposal;
	json_int_t number = json_get_integer(book, "last") + 1;
	size_t i, pending = 0;

	json_array_foreach(items_of(sandbox), i, proposal)
		pending += has(proposal, "status", "pending") && has(proposal, "by", by);
	if (!book || pending >= PENDING_MAX) {
		fail(failure, ENOSPC, "%s",
		     book ? "too many proposals are waiting for a decision"
			  : "the stored proposals cannot be read");
		return NULL;
	}
	if ((streq(by, BY_AGENT) ? proposal_check_apart : proposal_check)(rule, failure))
		return NULL;

	proposal = json_pack("{s:o, s:s, s:s, s:o, s:O}", "id",
			     json_sprintf("%u-%lld", sandbox->id, number), "status", "pending",
			     "by", by, "intent", text_to_json(intent), "rule", rule);
	if (json_object_set_new(book, "last", json_integer(number)) ||
	    json_append(book, "items", proposal)) {
		fail(failure, ENOMEM, "%m");
		return NULL;
	}
	return proposal;
}

/*
 * What approves is the boundary, which every change of policy is proved against. It says nothing
 * of what a credential may be used for.
 */
static bool needs_no_person(const struct sandbox *sandbox, const json_t *proposal)
{
	const volatile struct osbpf_sandbox *row =
		kernel_sandbox_row(controller.kernel, sandbox->id);

	return json_get_flag(sandbox->settings, "auto_approve") &&
	       json_object_get(sandbox->settings, "boundary") &&
	       has(proposal, "status", "pending") && row && !row->quarantined &&
	       !proposal_may_carry_credential(sandbox->image, json_object_get(proposal, "rule"));
}

const json_t *proposals_submit(const struct sandbox *sandbox, const json_t *rule,
			       const char *intent, struct failure *failure)
{
	const json_t *proposal = find_same(sandbox, rule);
	int err;

	if (!proposal) {
		proposal = add(sandbox, rule, BY_AGENT, intent, failure);
		if (proposal && (err = save(sandbox))) {
			fail(failure, err, "cannot store the proposal: %m");
			return NULL;
		}
	}
	if (proposal && needs_no_person(sandbox, proposal))
		request_submit(sandbox->owner,
			       json_pack("{s:s, s:O, s:b}", "verb", "proposals-decide", "id",
					 json_object_get(proposal, "id"), "approve", true));
	return proposal;
}

/* A draft that a reload has made needless goes. */
static bool withdraw_needless(const struct sandbox *sandbox)
{
	json_t *items = items_of(sandbox);
	size_t before = json_array_size(items);

	for (size_t i = before; i--;) {
		const json_t *proposal = json_array_get(items, i);

		if (has(proposal, "status", "pending") && has(proposal, "by", BY_DENIAL) &&
		    !proposal_is_needed(sandbox->image, json_object_get(proposal, "rule"),
					audit_string(NULL)))
			json_array_remove(items, i);
	}
	return json_array_size(items) != before;
}

static void draft(const struct sandbox *sandbox)
{
	const struct source *source = source_by_id(sandbox->id);
	bool changed = withdraw_needless(sandbox);

	for (size_t i = 0; source && i < ARRAY_SIZE(source->recent); i++) {
		const struct audit_event *event = source->recent[i];
		AUTO(json_decref)
		json_t *rule = event && rule_could_allow(event) ? rule_for_event(event) : NULL;
		struct failure ignored;

		if (rule && !find_same(sandbox, rule) &&
		    proposal_is_needed(sandbox->image, rule, event->ancestors) &&
		    add(sandbox, rule, BY_DENIAL, "", &ignored))
			changed = true;
	}
	if (changed && save(sandbox))
		controller_warn("cannot store the proposals of '%s'", sandbox->name);
}

static void list_one(const struct sandbox *sandbox, bool with_decided, json_t *list)
{
	json_t *proposal;
	size_t i;

	draft(sandbox);
	json_array_foreach(items_of(sandbox), i, proposal) {
		json_t *described;

		if (!with_decided && !has(proposal, "status", "pending"))
			continue;
		described = json_copy(proposal);
		json_object_set_new(described, "sandbox", json_string(sandbox->name));
		proposal_describe(sandbox->image, json_object_get(proposal, "rule"), described);
		json_array_append_new(list, described);
	}
}

json_t *proposals_list(const struct caller *caller, const struct sandbox *only, bool with_decided)
{
	json_t *list = json_array();

	for (const struct sandbox *sandbox = only ?: sandbox_first(); sandbox;
	     sandbox = only ? NULL : sandbox_next(sandbox))
		if (caller_controls(caller, sandbox->owner) && !sandbox->fault)
			list_one(sandbox, with_decided, list);
	return list;
}

static int apply(struct request *request, struct sandbox *sandbox, const json_t *proposal)
{
	const char *id = json_get_string(proposal, "id");
	AUTO(free) char *text = proposal_text(id, json_object_get(proposal, "rule"));
	AUTO(json_decref) json_t *name = json_sprintf("proposal %s", id);
	AUTO(json_decref)
	json_t *source = text && name ? sandbox_source("proposal", json_string_value(name), text,
						       strlen(text))
				      : NULL;

	return source ? sandbox_add_source(request, sandbox, source)
		      : request_fail(request, ENOMEM, "%m");
}

/* Or the agent would only have to spell a rejected rule another way. */
static int end_automatic_approval(struct request *request, struct sandbox *sandbox)
{
	if (json_object_del(sandbox->settings, "auto_approve"))
		return 0;
	request_notice(
		request,
		"'%s' approves nothing automatically until it is loaded with --auto-approve again",
		sandbox->name);
	return store_save_sandbox(sandbox, &request->failure);
}

static void drop_oldest_decided(json_t *items)
{
	size_t decided = 0;

	for (size_t i = json_array_size(items); i--;)
		if (!has(json_array_get(items, i), "status", "pending") && ++decided > DECIDED_MAX)
			json_array_remove(items, i);
}

static int decide(struct request *request, struct sandbox *sandbox, json_t *proposal, bool approve,
		  const char *reason)
{
	static struct audit_line rule;
	bool is_automatic = !request->caller.pid;
	const char *id = json_get_string(proposal, "id");
	int err;

	if (is_automatic && !needs_no_person(sandbox, proposal))
		return -ECANCELED;
	/* A rejection may be thought better of; an approval is undone by a reload. */
	if (has(proposal, "status", "approved"))
		return request_fail(
			request, EALREADY,
			"proposal %s is approved already; loading the policy again drops it", id);
	err = approve ? apply(request, sandbox, proposal)
		      : end_automatic_approval(request, sandbox);
	if (err)
		return err;

	rule.size = 0;
	line_add_yaml(&rule, json_object_get(proposal, "rule"));
	events_note(AUDIT_KIND_POLICY, sandbox, &request->caller,
		    is_automatic ? "auto-approve"
		    : approve	 ? "approve"
				 : "reject",
		    "proposal %s: %s", id, line_string(&rule));
	json_object_set_new(proposal, "status", json_string(approve ? "approved" : "rejected"));
	json_object_set_new(proposal, "reason", text_to_json(reason));
	drop_oldest_decided(items_of(sandbox));
	err = save(sandbox);
	return err ? request_fail(request, err, "the decision holds, but cannot be stored: %m") : 0;
}

static int handle_list(struct request *request)
{
	const json_t *body = request->message.body;
	struct sandbox *only = NULL;
	int err = json_object_get(body, "name") ? sandbox_find_any(request, &only) : 0;

	if (err)
		return err;
	events_sync();
	json_object_set_new(request->reply.body, "proposals",
			    proposals_list(&request->caller, only, json_get_flag(body, "all")));
	return 0;
}
REQUEST_HANDLER("proposals-list", handle_list);

static int handle_decide(struct request *request)
{
	const json_t *body = request->message.body;
	const char *id = json_get_string(body, "id") ?: "";
	struct sandbox *sandbox = sandbox_by_id((uint32_t)strtoul(id, NULL, 10));
	AUTO(json_decref) json_t *proposal = NULL;
	int err;

	if (sandbox && caller_controls(&request->caller, sandbox->owner))
		proposal = json_incref(proposals_find(sandbox, id));
	if (!proposal)
		return request_fail(request, ENOENT,
				    "there is no proposal '%s'; `osbpf proposals` lists them", id);
	err = decide(request, sandbox, proposal, json_get_flag(body, "approve"),
		     json_get_string(body, "reason") ?: "");
	if (!err)
		proposal_describe(sandbox->image, json_object_get(proposal, "rule"),
				  request->reply.body);
	return err;
}
REPEATABLE_HANDLER("proposals-decide", handle_decide);
