// SPDX-License-Identifier: Apache-2.0
#include "common/channel.h"
#include "common/file.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/socket.h>

#include <cmocka.h>

static int ends[2];

static int open_pair(void **state UNUSED)
{
	return socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends);
}

static int close_pair(void **state UNUSED)
{
	close_at_scope_end(&ends[0]);
	close_at_scope_end(&ends[1]);
	return 0;
}

static size_t count_descriptors(void)
{
	AUTO(closedir) DIR *directory = directory_open(AT_FDCWD, "/proc/self/fd");
	size_t count = 0;

	while (directory_next(directory))
		count++;
	return count;
}

static void round_trip(size_t text_size, size_t fd_count)
{
	AUTO(message_clear) struct message received = {};
	AUTO(free) char *text = calloc(1, text_size + 1);
	AUTO(close) int file = memfd_from_bytes("test", "carried", strlen("carried"));
	AUTO(json_decref) json_t *body = json_pack("{s:s}", "text", memset(text, 'x', text_size));
	int fds[MESSAGE_FDS_MAX] = {};

	for (size_t i = 0; i < fd_count; i++)
		fds[i] = file;
	assert_int_equal(channel_send(ends[0], body, fds, fd_count), 0);
	assert_int_equal(channel_receive(ends[1], &received), 0);
	assert_true(json_equal(body, received.body));
	assert_int_equal(received.fd_count, fd_count);
	for (size_t i = 0; i < fd_count; i++) {
		AUTO(free) char *content = NULL;

		assert_int_equal(memfd_read(received.fds[i], SIZE_MAX, &content, NULL), 0);
		assert_string_equal(content, "carried");
	}
}

static void small_and_large_bodies_arrive_with_their_descriptors(void **state UNUSED)
{
	size_t before = count_descriptors();

	round_trip(10, 0);
	round_trip(10, MESSAGE_FDS_MAX);
	for (size_t size = (16 << 10) - 13; size < (16 << 10) - 9; size++)
		round_trip(size, 1);
	round_trip(5 << 20, 0);
	round_trip(5 << 20, MESSAGE_FDS_MAX);
	assert_int_equal(count_descriptors(), before);
}

static void malformed_packets_are_refused(void **state UNUSED)
{
	static const char *const packets[] = { "[]", "{", "@", "{\"a\":1,\"a\":2}", "{} {}" };
	struct message received;

	for (size_t i = 0; i < ARRAY_SIZE(packets); i++) {
		assert_true(send(ends[0], packets[i], strlen(packets[i]), 0) > 0);
		assert_int_equal(channel_receive(ends[1], &received), -EBADMSG);
	}
	round_trip(1, 1);
}

static void silence_and_hang_up_are_told_apart(void **state UNUSED)
{
	struct message received;

	assert_int_equal(channel_receive(ends[1], &received), -EAGAIN);
	close_at_scope_end(&ends[0]);
	assert_int_equal(channel_receive(ends[1], &received), -ECONNRESET);
}

static void only_a_memfd_within_the_limit_is_read(void **state UNUSED)
{
	AUTO(close) int file = memfd_from_bytes("test", "12345", 5);
	AUTO(free) char *text = NULL;

	assert_int_equal(memfd_read(ends[0], 5, &text, NULL), -EBADF);
	assert_int_equal(memfd_read(file, 4, &text, NULL), -EFBIG);
	assert_int_equal(memfd_read(file, 5, &text, NULL), 0);
	assert_string_equal(text, "12345");
}

#define PAIR_TEST(test) cmocka_unit_test_setup_teardown(test, open_pair, close_pair)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PAIR_TEST(small_and_large_bodies_arrive_with_their_descriptors),
		PAIR_TEST(malformed_packets_are_refused),
		PAIR_TEST(silence_and_hang_up_are_told_apart),
		PAIR_TEST(only_a_memfd_within_the_limit_is_read),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
