// SPDX-License-Identifier: Apache-2.0
/* The ways into the log from other processes: the proxy's queue and the monitors' pipe. */
#include "common/audit_inbox.h"
#include "common/audit_wire.h"
#include "controller/audit/queue.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <cmocka.h>

#define SANDBOXES 3
#define RING_OFFSET (64U << 10)

static struct {
	int file_fd;
	struct audit_queue *reader, *writer;
	uint64_t taken[SANDBOXES], lost[SANDBOXES];
	uint32_t last_pid;
	uint64_t last_time_ns;
} fixture;

static char filler[2 * AUDIT_TEXT_MAX];

static void take(struct audit_event *event, UNUSED void *context)
{
	uint32_t sandbox = event->sandbox % SANDBOXES;

	if (event->kind == AUDIT_KIND_LOST) {
		fixture.lost[sandbox] += event->count;
		return;
	}
	fixture.taken[sandbox] += event->count;
	fixture.last_pid = event->pid;
	fixture.last_time_ns = event->time_ns;
	assert_true(event->path.size <= AUDIT_TEXT_MAX);
	assert_memory_equal(event->path.data, filler, event->path.size);
	assert_false(event->flags & AUDIT_FLAG_COUNT_ONLY);
}

static struct audit_event request(uint32_t sandbox, uint32_t pid, size_t path_size)
{
	return (struct audit_event){
		.sandbox = sandbox,
		.kind = AUDIT_KIND_REQUEST,
		.verdict = AUDIT_VERDICT_DENIED,
		.flags = AUDIT_FLAG_COUNT_ONLY,
		.pid = pid,
		.path = audit_bytes(filler, path_size),
	};
}

static void add(uint32_t sandbox, uint32_t pid, size_t path_size)
{
	struct audit_event event = request(sandbox, pid, path_size);

	audit_queue_add(fixture.writer, &event);
}

static size_t drain(void)
{
	return audit_queue_drain(fixture.reader, take, NULL);
}

static int set_up(UNUSED void **state)
{
	int fds[AUDIT_QUEUE_FDS];

	for (size_t i = 0; i < sizeof(filler); i++)
		filler[i] = (char)(i % 251);
	fixture = (__typeof__(fixture)){ .file_fd = memfd_create("queue", 0) };
	assert_int_equal(audit_queue_open(fixture.file_fd, &fixture.reader), 0);
	fds[0] = dup(fixture.file_fd);
	fds[1] = dup(audit_queue_doorbell(fixture.reader));
	return audit_queue_attach(fds, &fixture.writer);
}

static int tear_down(UNUSED void **state)
{
	audit_queue_free(fixture.reader);
	audit_queue_free(fixture.writer);
	return close(fixture.file_fd);
}

static void test_events_cross_the_end_of_the_ring_whole(UNUSED void **state)
{
	for (uint32_t pid = 1; pid <= 10000; pid++) {
		add(1, pid, pid * 37 % sizeof(filler));
		assert_int_equal(drain(), 1);
		assert_int_equal(fixture.last_pid, pid);
	}
}

static void test_the_doorbell_rings_once_for_a_sleeping_reader(UNUSED void **state)
{
	eventfd_t rings;

	add(1, 1, 1);
	assert_int_equal(eventfd_read(audit_queue_doorbell(fixture.reader), &rings), -1);
	assert_false(audit_queue_sleep(fixture.reader));
	drain();
	assert_true(audit_queue_sleep(fixture.reader));
	add(1, 2, 1);
	add(1, 3, 1);
	assert_int_equal(eventfd_read(audit_queue_doorbell(fixture.reader), &rings), 0);
	assert_int_equal(rings, 1);
}

static void test_a_flood_is_counted_and_leaves_room(UNUSED void **state)
{
	for (uint32_t i = 0; i < 20000; i++) {
		add(1, i, 1000);
		if (i % 1000 == 0)
			add(2, i, 1000);
	}
	drain();
	assert_true(fixture.lost[1] > 0);
	assert_int_equal(fixture.taken[1] + fixture.lost[1], 20000);
	assert_int_equal(fixture.taken[2], 20);
}

static void test_a_new_reader_takes_what_was_left(UNUSED void **state)
{
	add(1, 1, 1);
	drain();
	add(1, 2, 1);
	audit_queue_free(fixture.reader);
	assert_int_equal(audit_queue_open(fixture.file_fd, &fixture.reader), 0);
	assert_int_equal(drain(), 1);
	assert_int_equal(fixture.last_pid, 2);
}

static void test_the_writer_cannot_speak_for_others_or_choose_the_time(UNUSED void **state)
{
	const uint64_t long_ago = 1, start = audit_now();

	add(1, 1, 1);
	assert_int_equal(pwrite(fixture.file_fd, &long_ago, sizeof(long_ago), RING_OFFSET),
			 sizeof(long_ago));
	audit_queue_add(fixture.writer,
			&(struct audit_event){ .sandbox = 1, .kind = AUDIT_KIND_POLICY });
	drain();
	assert_int_equal(fixture.taken[1], 1);
	assert_int_equal(fixture.lost[0], 1);
	assert_true(fixture.last_time_ns > start - 60 * AUDIT_SECOND);
}

static void test_a_scribbled_ring_is_survived(UNUSED void **state)
{
	const uint64_t far_ahead = UINT64_MAX / 2;
	const uint16_t too_long = AUDIT_TEXT_MAX + 1;

	add(1, 1, 1);
	assert_int_equal(pwrite(fixture.file_fd, &too_long, sizeof(too_long),
				RING_OFFSET + offsetof(struct audit_wire, sizes)),
			 sizeof(too_long));
	assert_int_equal(drain(), 1);
	add(1, 2, 1);
	assert_int_equal(drain(), 1);
	assert_int_equal(fixture.last_pid, 2);

	assert_int_equal(pwrite(fixture.file_fd, &far_ahead, sizeof(far_ahead), 0),
			 sizeof(far_ahead));
	assert_int_equal(drain(), 1);
	assert_int_equal(fixture.lost[0], 2);
}

static void test_the_inbox_cuts_long_events_and_counts_overflow(UNUSED void **state)
{
	struct audit_event event = request(1, 1, sizeof(filler));
	struct audit_inbox inbox = { 0 };
	int ends[2];

	assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
	inbox.fd = ends[1];
	for (int i = 0; i < 1000; i++)
		audit_inbox_send(&inbox, &event);
	audit_inbox_drain(ends[0], take, NULL);
	audit_inbox_send(&inbox, &event);
	audit_inbox_drain(ends[0], take, NULL);
	assert_true(fixture.lost[1] > 0);
	assert_int_equal(fixture.taken[1] + fixture.lost[1], 1001);

	assert_int_equal(write(ends[1], filler, 100), 100);
	audit_inbox_drain(ends[0], take, NULL);
	event.sandbox = 2;
	audit_inbox_send(&inbox, &event);
	audit_inbox_drain(ends[0], take, NULL);
	assert_int_equal(fixture.lost[0], 1);
	assert_int_equal(fixture.taken[2], 1);
	close(ends[0]);
	close(ends[1]);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_events_cross_the_end_of_the_ring_whole),
		TEST(test_the_doorbell_rings_once_for_a_sleeping_reader),
		TEST(test_a_flood_is_counted_and_leaves_room),
		TEST(test_a_new_reader_takes_what_was_left),
		TEST(test_the_writer_cannot_speak_for_others_or_choose_the_time),
		TEST(test_a_scribbled_ring_is_survived),
		TEST(test_the_inbox_cuts_long_events_and_counts_overflow),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
