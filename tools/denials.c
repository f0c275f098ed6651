// SPDX-License-Identifier: Apache-2.0
#include "tools/denials.h"

#include "common/instance.h"
#include "tools/client.h"

#define SHOWN_MAX 4

/* Refusals that a rule could lift come first, the network's before the files', newest first. */
static int by_interest(const void *left, const void *right)
{
	const json_t *items[] = { *(json_t *const *)left, *(json_t *const *)right };
	int rank[ARRAY_SIZE(items)];

	for (size_t i = 0; i < ARRAY_SIZE(items); i++)
		rank[i] = 2 * (*json_get_string(items[i], "fix") != '\0') +
			  !streq(json_get_string(items[i], "kind"), "file");
	if (rank[0] != rank[1])
		return rank[1] - rank[0];
	return json_get_integer(items[0], "last_ns") < json_get_integer(items[1], "last_ns") ? 1
											     : -1;
}

/* The refused connection that followed a refused look-up says more, and says it once. */
static bool is_covered(const json_t *item, const json_t *recent)
{
	const char *name = strchr(json_get_string(item, "action"), ' ');
	const json_t *other;
	size_t i;

	if (!name || !streq(json_get_string(item, "kind"), "dns"))
		return false;
	json_array_foreach(recent, i, other) {
		const char *target = strchr(json_get_string(other, "action"), ' ');
		const char *rest = target ? after_prefix(target, name) : NULL;

		if (rest && *rest == ':')
			return true;
	}
	return false;
}

static void print_item(const json_t *item)
{
	const char *binary = json_get_string(item, "binary"), *fix = json_get_string(item, "fix");
	const char *reason = json_get_string(item, "reason");

	report("%s %s%s%s", json_get_string(item, "verdict"), json_get_string(item, "action"),
	       *binary ? " by " : "", binary);
	if (*fix || *reason)
		report("  %s%s", *fix ? "to allow it, " : "", *fix ? fix : reason);
}

static void print_source(const json_t *source)
{
	const json_t *recent = json_object_get(source, "recent");
	AUTO(free) const json_t **items = calloc(json_array_size(recent) + 1, sizeof(json_t *));
	size_t i, count = 0;
	const json_t *item;

	if (!items)
		return;
	json_array_foreach(recent, i, item)
		if (!is_covered(item, recent))
			items[count++] = item;
	qsort(items, count, sizeof(json_t *), by_interest);

	/* The command's last line may have no end. */
	if (count)
		fputc('\n', stderr);
	for (i = 0; i < MIN(count, SHOWN_MAX); i++)
		print_item(items[i]);
	if (count > SHOWN_MAX)
		report("and more: see `osbpf logs %s --denied`", json_get_string(source, "name"));
}

void denials_print_summary(uint32_t sandbox_id, uint64_t since_ns)
{
	AUTO(message_clear) struct message request = client_request("activity");
	AUTO(message_clear) struct message reply = {};
	AUTO(close) int socket = instance_connect();

	json_object_set_new(request.body, "id", json_integer(sandbox_id));
	json_object_set_new(request.body, "since", json_integer((json_int_t)since_ns));
	if (socket >= 0 && !channel_send(socket, request.body, NULL, 0) &&
	    !channel_receive(socket, &reply))
		print_source(json_array_get(json_object_get(reply.body, "sources"), 0));
}
