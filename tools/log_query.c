// SPDX-License-Identifier: Apache-2.0
#include "tools/log_query.h"

#include "common/instance.h"
#include "controller/audit/reader.h"
#include "tools/client.h"

#include <fcntl.h>
#include <sys/socket.h>

#define FOLLOW_INTERVAL_US 200000

static bool mask_has(uint32_t mask, unsigned int value)
{
	return !mask || mask & 1U << value;
}

static bool in_period(const struct log_query *query, uint64_t first_ns, uint64_t last_ns)
{
	return last_ns >= query->since_ns && (!query->until_ns || first_ns <= query->until_ns);
}

static int visit_block(struct log_query *query, const struct audit_block *block)
{
	const struct audit_label *label = &block->label;
	struct audit_cursor cursor = { 0 };
	const struct audit_event *event = &cursor.event;
	int result;

	if ((query->name && !streq(label->name, query->name)) ||
	    (query->by_owner && label->owner != query->owner))
		return 0;
	query->name_seen = true;
	if (!in_period(query, block->first_ns, block->last_ns))
		return 0;

	while ((result = audit_block_next(block, &cursor)) > 0) {
		if (!in_period(query, event->time_ns, event->time_ns + event->span_ns))
			continue;
		if (mask_has(query->kinds, event->kind) &&
		    mask_has(query->verdicts, event->verdict))
			query->visit(label, event, block->sequence + cursor.index - 1,
				     query->context);
		else if (event->kind == AUDIT_KIND_LOST)
			query->lost += event->count;
	}
	return result;
}

/* Damage is reported and passed over; any other error ends the query. */
static bool survive(int err, int *status)
{
	if (err >= 0)
		return true;
	*status = EXIT_FAILURE;
	fflush(stdout);
	if (err == -EBADMSG)
		report("a damaged part of the log was left out; `osbpf logs --verify` locates it");
	else
		report("cannot read the log: %s",
		       err == -EPROTONOSUPPORT ? "a later osbpf wrote it" : strerror(-err));
	return err == -EBADMSG;
}

int log_open_directory(bool commit, int *ret_fd)
{
	AUTO(message_clear) struct message request = client_request("logs");
	char path[PATH_MAX];

	json_object_set_new(request.body, "commit", json_boolean(commit));
	if (client_controller_exists() && client_call(&request, CLIENT_NEEDS_RUNNING, NULL))
		report("the latest events may be missing");

	snprintf(path, sizeof(path), "%s/" AUDIT_DIRECTORY, instance_dir());
	*ret_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (*ret_fd >= 0)
		return 0;
	if (errno == ENOENT)
		report("there is no log in %s: nothing has been loaded", instance_dir());
	else
		report("cannot open %s: %s", path, strerror(errno));
	return EXIT_FAILURE;
}

static int query_files(struct log_query *query)
{
	AUTO(audit_reader_free) struct audit_reader *reader = NULL;
	AUTO(close) int dir_fd = -1;
	int status = log_open_directory(false, &dir_fd);

	if (status || !survive(audit_reader_open(dir_fd, 0, query->since_ns, &reader), &status))
		return status;
	for (;;) {
		struct audit_block *block;
		int result = audit_reader_next(reader, &block);

		if (!survive(result > 0 ? visit_block(query, block) : result, &status))
			return status;
		if (result)
			continue;
		if (!query->follow || fflush(stdout))
			return status;
		usleep(FOLLOW_INTERVAL_US);
	}
}

/* 1 after a block, or the status that the controller sent: 0 at the end of the log. */
static int receive_packet(struct log_query *query, int socket, struct audit_block *block)
{
	ssize_t size = recv(socket, block, AUDIT_BLOCK_MAX, 0);
	int32_t status;

	if (size <= 0)
		return size ? -errno : -ECONNRESET;
	if (size == sizeof(status)) {
		memcpy(&status, block, sizeof(status));
		return status;
	}
	if ((size_t)size < sizeof(*block) || !audit_block_is_sound(block) || block->size != size)
		return -EPROTO;
	return visit_block(query, block) ?: 1;
}

static int query_controller(struct log_query *query)
{
	AUTO(message_clear) struct message request = client_request("logs");
	AUTO(free) struct audit_block *block = malloc(AUDIT_BLOCK_MAX);
	AUTO(close) int socket = -1;
	int status, result;

	json_object_set_new(request.body, "follow", json_boolean(query->follow));
	json_object_set_new(request.body, "since", json_integer((json_int_t)query->since_ns));
	status = client_open(&request, CLIENT_NEEDS_RUNNING, &socket)
			 ?: client_receive(socket, NULL);
	if (status)
		return status;
	do
		result = block ? receive_packet(query, socket, block) : -ENOMEM;
	while (result && survive(result, &status) && !(query->follow && fflush(stdout)));
	return status;
}

int log_query_run(struct log_query *query)
{
	return geteuid() == 0 ? query_files(query) : query_controller(query);
}
