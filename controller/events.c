// SPDX-License-Identifier: Apache-2.0
#include "controller/events.h"

#include "common/audit_inbox.h"
#include "common/audit_wire.h"
#include "common/file.h"
#include "controller/events_kernel.h"
#include "controller/events_settings.h"
#include "controller/marks.h"
#include "controller/proposals.h"
#include "loader/kernel.h"
#include "policy-compiler/evaluate.h"

#include <pwd.h>
#include <stdarg.h>

#define QUEUE_NAME "queue"
#define INBOX_NAME "inbox"
#define INBOX_SIZE (1 << 20)

/*
 * An event is written as soon as it is read, so that killing the controller loses nothing. After
 * a burst of such writes the log goes down to one a tick, which is what lets a flood fold.
 */
#define WRITE_BURST 64
#define TICK_NS (250 * AUDIT_MILLISECOND)
#define COMMIT_NS (5 * AUDIT_SECOND)
#define LINGER_NS (10 * AUDIT_SECOND)

enum watch {
	WATCH_KERNEL,
	WATCH_INBOX,
	WATCH_DOORBELL,
	WATCH_NOTES,
	WATCH_TICK,
	WATCH_COMMIT,
	WATCH_COUNT,
};

static struct {
	int dir_fd, inbox_fd;
	struct audit_store *store;
	struct audit_journal *journal;
	struct audit_queue *queue;
	/* The last controller's, which waits until its sandboxes have been adopted. */
	struct audit_queue *inherited_queue;
	struct event *watches[WATCH_COUNT];
	/* Each write moves this on by a tick; it may run WRITE_BURST ticks ahead of the clock. */
	uint64_t write_debt_ns;
	int store_error;
} events = { .dir_fd = -1, .inbox_fd = -1 };

static void arm(enum watch watch, uint64_t delay_ns)
{
	const struct timeval delay = {
		.tv_sec = (time_t)(delay_ns / AUDIT_SECOND),
		.tv_usec = (suseconds_t)(delay_ns % AUDIT_SECOND / 1000),
	};

	if (!evtimer_pending(events.watches[watch], NULL))
		evtimer_add(events.watches[watch], &delay);
}

/* The proxy knows that a flow rule has closed a route, but not which read set it off. */
static void cite_read(struct audit_event *event)
{
	static char reason[sizeof("closed by ") + MARK_CITATION_SIZE];
	const struct sandbox *sandbox = sandbox_by_id(event->sandbox);
	const char *closed = policy_reason_text(POLICY_FLOW_CLOSED);
	const struct image *image = sandbox ? sandbox->image : NULL;
	char citation[MARK_CITATION_SIZE];
	uint32_t mark = 0;

	if (!image || !image->flow_count ||
	    !memmem(event->reason.data, event->reason.size, closed, strlen(closed)))
		return;
	for (uint32_t i = 0; i < image->flow_count; i++)
		if (audit_text_is(event->rule, image_text(image, image->flows[i].key)))
			mark = 1U << i;
	event->flags &= ~AUDIT_FLAG_NO_RULE;
	if (*marks_cite(sandbox, mark, citation)) {
		snprintf(reason, sizeof(reason), "closed by %s", citation);
		event->reason = audit_string(reason);
	}
}

static void take(struct audit_event *event, UNUSED void *context)
{
	struct source *source = source_by_id(event->sandbox);

	if (event->origin == AUDIT_ORIGIN_PROXY && event->kind != AUDIT_KIND_LOST &&
	    (!source || !event->sandbox))
		*event = audit_lost_event(0, 1, "the proxy named a sandbox that is not loaded");
	if (event->origin == AUDIT_ORIGIN_PROXY && audit_is_violation(event))
		cite_read(event);
	if (!source || !event->sandbox) {
		event->sandbox = 0;
		source = source_by_id(0);
	}
	audit_journal_add(events.journal, &source->audit, event);
}

static void on_written(struct audit_source *audit, const struct audit_event *event,
		       uint64_t sequence)
{
	struct source *source = CONTAINER_OF(audit, struct source, audit);

	if (!sequence)
		source->unwritten += event->count;
	if (sequence || event->kind != AUDIT_KIND_LOST)
		source_count(source, event);
	if (sequence)
		settings_forward(&audit->label, event, sequence);
}

static void note_store_result(int err)
{
	if (err && err != events.store_error)
		controller_warn("cannot write the audit log: %s", strerror(-err));
	events.store_error = err;
}

static void report_losses(void)
{
	for (struct source *source = source_by_id(0); source; source = source_next(source)) {
		struct audit_event event;

		kernel_events_report_losses(source);
		if (!source->unwritten)
			continue;
		event = audit_lost_event(source->audit.label.sandbox,
					 MOVE_LEAVING(source->unwritten, 0),
					 "the log could not be written");
		take(&event, NULL);
	}
}

/* Returns whether the proxy had anything. */
static bool gather(void)
{
	if (events.inherited_queue) {
		audit_queue_drain(events.inherited_queue, take, NULL);
		audit_queue_free(MOVE(events.inherited_queue));
	}
	kernel_events_drain();
	audit_inbox_drain(events.inbox_fd, take, NULL);
	return events.queue && audit_queue_drain(events.queue, take, NULL);
}

static void write_out(void)
{
	report_losses();
	if (audit_journal_is_empty(events.journal))
		return;
	note_store_result(audit_journal_flush(events.journal));
	arm(WATCH_COMMIT, COMMIT_NS);
}

void events_sync(void)
{
	gather();
	write_out();
}

void events_commit(void)
{
	events_sync();
	note_store_result(audit_store_commit(events.store) ?: events.store_error);
}

static void on_ready(UNUSED evutil_socket_t fd, UNUSED short what, UNUSED void *context)
{
	uint64_t now = audit_now();

	gather();
	if (events.write_debt_ns < now + WRITE_BURST * TICK_NS) {
		events.write_debt_ns = MAX(events.write_debt_ns, now) + TICK_NS;
		write_out();
	}
	arm(WATCH_TICK, TICK_NS);
}

/* While the proxy is busy it is polled, and so makes no system call for its events. */
static void on_tick(UNUSED evutil_socket_t fd, UNUSED short what, UNUSED void *context)
{
	bool busy = gather();

	write_out();
	if (busy || (events.queue && !audit_queue_sleep(events.queue)))
		arm(WATCH_TICK, TICK_NS);
}

static void on_commit(UNUSED evutil_socket_t fd, UNUSED short what, UNUSED void *context)
{
	events_commit();
	if (sources_expire(audit_now() - LINGER_NS))
		arm(WATCH_COMMIT, COMMIT_NS);
}

static int watch(enum watch which, int fd, short what, event_callback_fn callback)
{
	if (events.watches[which])
		event_free(events.watches[which]);
	events.watches[which] = event_new(controller.events, fd, what, callback, NULL);
	if (!events.watches[which] || (what && event_add(events.watches[which], NULL)))
		return -ENOMEM;
	return 0;
}

static int open_inbox(void)
{
	if (mkfifoat(events.dir_fd, INBOX_NAME, S_IRUSR | S_IWUSR) && errno != EEXIST)
		return -errno;
	events.inbox_fd = openat(events.dir_fd, INBOX_NAME, O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (events.inbox_fd < 0)
		return -errno;
	/* A smaller pipe only loses more of a flood, and that is counted. */
	fcntl(events.inbox_fd, F_SETPIPE_SZ, INBOX_SIZE);
	return 0;
}

static int open_inherited_queue(void)
{
	AUTO(close) int fd = openat(events.dir_fd, QUEUE_NAME, O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return errno == ENOENT ? 0 : -errno;
	return audit_queue_open(fd, &events.inherited_queue);
}

static int open_all(uint64_t size_limit)
{
	const short readable = EV_READ | EV_PERSIST;
	int err = audit_store_open(events.dir_fd, size_limit, &events.store)
			  ?: audit_journal_new(events.store, on_written, &events.journal);

	err = err ?: open_inbox() ?: open_inherited_queue() ?: kernel_events_open(take);
	err = err ?: watch(WATCH_KERNEL, kernel_events_fd(controller.kernel), readable, on_ready);
	err = err ?: watch(WATCH_INBOX, events.inbox_fd, readable, on_ready);
	err = err ?: watch(WATCH_NOTES, -1, 0, on_ready);
	err = err ?: watch(WATCH_TICK, -1, 0, on_tick);
	return err ?: watch(WATCH_COMMIT, -1, 0, on_commit);
}

static void close_all(void)
{
	for (size_t i = 0; i < WATCH_COUNT; i++)
		if (events.watches[i])
			event_free(MOVE(events.watches[i]));
	kernel_events_close();
	audit_queue_free(MOVE(events.queue));
	audit_queue_free(MOVE(events.inherited_queue));
	audit_journal_free(MOVE(events.journal));
	audit_store_free(MOVE(events.store));
	sources_free();
	close_at_scope_end(&events.inbox_fd);
	close_at_scope_end(&events.dir_fd);
}

int events_start(struct failure *failure)
{
	uint64_t size_limit;
	int err;

	events.dir_fd = directory_ensure(controller.state_fd, AUDIT_DIRECTORY, S_IRWXU);
	if (events.dir_fd < 0)
		return fail(failure, events.dir_fd, "cannot make the audit log's directory: %m");
	err = settings_load(&size_limit, failure);
	if (!err && (err = open_all(size_limit)))
		err = fail(failure, err, "cannot open the audit log in %s/" AUDIT_DIRECTORY ": %s",
			   controller.state_dir,
			   err == -EPROTONOSUPPORT ? "a later osbpf wrote it" : strerror(-err));
	if (err) {
		close_all();
		return err;
	}

	if (events.store->was_torn) {
		struct audit_event event = audit_lost_event(
			0, 1,
			"the end of the log was damaged; more may be missing than is counted");

		events_record(&event);
	}
	return 0;
}

void events_stop(void)
{
	if (!events.journal)
		return;
	events_sync();
	unlinkat(events.dir_fd, QUEUE_NAME, 0);
	close_all();
}

void events_sandbox_changed(const struct sandbox *sandbox)
{
	const struct source *source = source_by_id(sandbox->id);

	if (source && !source_is_current(source, sandbox))
		events_sync();
	source_label(sandbox);
}

void events_sandbox_removed(const struct sandbox *sandbox)
{
	struct source *source = source_by_id(sandbox->id);

	if (!source)
		return;
	events_sync();
	kernel_events_forget(source);
	proposals_forget(sandbox);
	source->removed_ns = audit_now();
	arm(WATCH_COMMIT, COMMIT_NS);
}

void events_record(const struct audit_event *event)
{
	struct audit_event copy = *event;

	if (!events.journal)
		return;
	copy.origin = AUDIT_ORIGIN_CONTROLLER;
	copy.time_ns = audit_now();
	copy.count = event->count ?: 1;
	take(&copy, NULL);
	arm(WATCH_NOTES, 0);
}

/* Remembers the last, since a look-up may cross the network. */
static const char *user_name(uid_t uid)
{
	static char name[LOGIN_NAME_MAX];
	static uid_t named;
	const struct passwd *user;

	if (name[0] && named == uid)
		return name;
	named = uid;
	user = getpwuid(uid);
	if (user)
		snprintf(name, sizeof(name), "%s", user->pw_name);
	else
		snprintf(name, sizeof(name), "uid %u", uid);
	return name;
}

void events_note(enum audit_kind kind, const struct sandbox *sandbox, const struct caller *caller,
		 const char *operation, const char *format, ...)
{
	char text[AUDIT_TEXT_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);

	events_record(&(struct audit_event){
		.sandbox = sandbox ? sandbox->id : 0,
		.kind = kind,
		.pid = caller ? (uint32_t)caller->pid : 0,
		.operation = audit_string(operation),
		.target = audit_string(text),
		.detail = audit_string(caller ? user_name(caller->user.uid) : NULL),
	});
}

int events_open_queue(int ret_fds[AUDIT_QUEUE_FDS])
{
	AUTO(audit_queue_free) struct audit_queue *queue = NULL;
	AUTO(close) int file_fd = -1;
	AUTO(close) int doorbell = -1;
	int err;

	if (events.queue)
		events_sync();
	/* A new file, since nothing that the last proxy could write is believed. */
	unlinkat(events.dir_fd, QUEUE_NAME, 0);
	file_fd = openat(events.dir_fd, QUEUE_NAME, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC,
			 S_IRUSR | S_IWUSR);
	if (file_fd < 0)
		return -errno;
	err = audit_queue_open(file_fd, &queue);
	if (err)
		return err;
	doorbell = fcntl(audit_queue_doorbell(queue), F_DUPFD_CLOEXEC, 0);
	if (doorbell < 0)
		return -errno;
	err = watch(WATCH_DOORBELL, audit_queue_doorbell(queue), EV_READ | EV_PERSIST | EV_ET,
		    on_ready);
	if (err)
		return err;

	audit_queue_sleep(queue);
	audit_queue_free(events.queue);
	events.queue = MOVE(queue);
	ret_fds[0] = MOVE_FD(file_fd);
	ret_fds[1] = MOVE_FD(doorbell);
	return 0;
}

int events_inbox_fd(void)
{
	return events.inbox_fd;
}

int events_directory_fd(void)
{
	return events.dir_fd;
}

void events_set_size_limit(uint64_t bytes)
{
	events.store->size_limit = bytes;
}
