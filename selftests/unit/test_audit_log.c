// SPDX-License-Identifier: Apache-2.0
/* The stored log: the journal, the store, the reader and the check of the chain. */
#include "common/file.h"
#include "controller/audit/journal.h"
#include "controller/audit/reader.h"
#include "controller/audit/verify.h"

#include <err.h>
#include <ftw.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/resource.h>

#include <cmocka.h>

#define MIB (1ULL << 20)
#define START_NS (1800000000 * AUDIT_SECOND)
#define DAY_NS (24ULL * 60 * 60 * AUDIT_SECOND)

struct totals {
	uint64_t records, events, detailed, first_sequence, damage;
};

static struct {
	char path[sizeof("/tmp/osbpf-audit-XXXXXX")];
	int dir_fd;
	struct audit_store *store;
	struct audit_journal *journal;
	struct audit_source sources[3];
	uint64_t refused;
	struct failure failure;
} fixture;

static void observe(UNUSED struct audit_source *source, const struct audit_event *event,
		    uint64_t sequence)
{
	fixture.refused += sequence ? 0 : event->count;
}

static void close_log(void)
{
	audit_journal_free(MOVE(fixture.journal));
	audit_store_free(MOVE(fixture.store));
}

static void open_log(uint64_t size_limit)
{
	close_log();
	assert_int_equal(audit_store_open(fixture.dir_fd, size_limit, &fixture.store), 0);
	assert_int_equal(audit_journal_new(fixture.store, observe, &fixture.journal), 0);
}

static int set_up(UNUSED void **state)
{
	fixture = (__typeof__(fixture)){ .path = "/tmp/osbpf-audit-XXXXXX" };
	assert_non_null(mkdtemp(fixture.path));
	fixture.dir_fd = open(fixture.path, O_RDONLY | O_DIRECTORY);
	for (uint32_t id = 0; id < ARRAY_SIZE(fixture.sources); id++)
		fixture.sources[id].label.sandbox = id;
	open_log(1024 * MIB);
	return 0;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
			UNUSED struct FTW *walk)
{
	return remove(path);
}

static int tear_down(UNUSED void **state)
{
	close_log();
	close(fixture.dir_fd);
	return nftw(fixture.path, remove_entry, 1, FTW_DEPTH);
}

static void add(uint32_t sandbox, enum audit_kind kind, unsigned int number, uint64_t time_ns)
{
	char target[128];

	snprintf(target, sizeof(target), "/%0100u", number);
	audit_journal_add(fixture.journal, &fixture.sources[sandbox],
			  &(struct audit_event){ .sandbox = sandbox,
						 .kind = kind,
						 .verdict = AUDIT_VERDICT_DENIED,
						 .target = audit_string(target),
						 .time_ns = time_ns,
						 .count = 1 });
}

/* Policy events are outside the quota. */
static void write_blocks(unsigned int blocks, unsigned int records_each)
{
	for (unsigned int i = 0; i < blocks * records_each; i++) {
		add(1, AUDIT_KIND_POLICY, i, START_NS + i);
		if ((i + 1) % records_each == 0)
			assert_int_equal(audit_journal_flush(fixture.journal), 0);
	}
	assert_int_equal(audit_store_commit(fixture.store), 0);
}

static struct totals drain(struct audit_reader *reader, uint32_t sandbox)
{
	struct totals totals = { 0 };
	struct audit_block *block;

	for (int result; (result = audit_reader_next(reader, &block));) {
		struct audit_cursor cursor = { 0 };

		totals.damage += result < 0;
		if (result < 0 || block->label.sandbox != sandbox)
			continue;
		totals.first_sequence = totals.first_sequence ?: block->sequence;
		while ((result = audit_block_next(block, &cursor)) > 0) {
			totals.records++;
			totals.events += cursor.event.count;
			totals.detailed += cursor.event.target.size > 0;
		}
		totals.damage += result < 0;
	}
	return totals;
}

static struct totals read_back(uint32_t sandbox)
{
	AUTO(audit_reader_free) struct audit_reader *reader = NULL;

	audit_journal_flush(fixture.journal);
	assert_int_equal(audit_reader_open(fixture.dir_fd, 0, 0, &reader), 0);
	return drain(reader, sandbox);
}

static int verify(void)
{
	struct audit_proof proof;

	return audit_verify(fixture.dir_fd, &proof, &fixture.failure);
}

static void assert_broken(const char *words)
{
	assert_int_equal(verify(), -EBADMSG);
	if (!strstr(fixture.failure.text, words))
		fail_msg("'%s' lacks '%s'", fixture.failure.text, words);
}

static int open_segment(uint32_t number)
{
	int fd = openat(fixture.dir_fd, audit_segment_name(number).text, O_RDWR);

	if (fd < 0)
		err(EXIT_FAILURE, "segment %u", number);
	return fd;
}

static void flip(int fd, off_t offset)
{
	uint8_t byte;

	assert_int_equal(pread(fd, &byte, 1, offset), 1);
	byte ^= 0x41;
	assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
}

static void test_every_field_comes_back(UNUSED void **state)
{
	static char longest[AUDIT_TEXT_MAX];
	AUTO(free) struct audit_block *block = malloc(AUDIT_BLOCK_MAX);
	struct audit_event events[3] = {
		{ 1, AUDIT_KIND_REQUEST, AUDIT_VERDICT_AUDITED, AUDIT_FLAG_TLS, UINT16_MAX,
		  UINT32_MAX, .origin = AUDIT_ORIGIN_PROXY, .time_ns = START_NS,
		  .count = UINT64_MAX, .span_ns = 9 },
	};
	struct audit_cursor cursor;

	for (size_t i = 0; i < AUDIT_FIELD_COUNT; i++)
		events[0].texts[i] = audit_bytes(longest, sizeof(longest) - i);
	events[1] = events[0];
	events[1].path = audit_bytes("a\0b", 3);
	events[2] = (struct audit_event){ .sandbox = 1, .time_ns = START_NS + DAY_NS, .count = 1 };

	audit_block_begin(block, &fixture.sources[1].label, &cursor);
	assert_true(audit_block_add(block, &cursor, &events[0]) > AUDIT_TEXT_MAX);
	assert_in_range(audit_block_add(block, &cursor, &events[1]), 1, 40);
	assert_true(audit_block_add(block, &cursor, &events[2]));
	assert_true(audit_block_is_sound(block));

	cursor = (struct audit_cursor){ 0 };
	for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
		assert_int_equal(audit_block_next(block, &cursor), 1);
		assert_int_equal(audit_event_compare(&cursor.event, &events[i]), 0);
		assert_true(audit_text_equal(cursor.event.ancestors, events[i].ancestors));
		assert_int_equal(cursor.event.pid, events[i].pid);
		assert_int_equal(cursor.event.time_ns, events[i].time_ns);
		assert_int_equal(cursor.event.count, events[i].count);
		assert_int_equal(cursor.event.span_ns, events[i].span_ns);
	}
	assert_int_equal(audit_block_next(block, &cursor), 0);
}

/* A log that a release has written must stay readable. */
static void test_the_stored_form_is_stable(UNUSED void **state)
{
	static const uint8_t record[] = {
		1 << AUDIT_FIELD_TARGET, 3, 1, 1, 0, 0xbb, 3, 7, 0, 1, 0, 1, 'h'
	};
	AUTO(free) struct audit_block *block = malloc(AUDIT_BLOCK_MAX);
	struct audit_cursor cursor;

	audit_block_begin(block, &fixture.sources[1].label, &cursor);
	assert_int_equal(audit_block_add(block, &cursor,
					 &(struct audit_event){ .kind = AUDIT_KIND_CONNECT,
								.verdict = AUDIT_VERDICT_DENIED,
								.origin = AUDIT_ORIGIN_KERNEL,
								.port = 443,
								.pid = 7,
								.target = audit_string("h"),
								.count = 2 }),
			 sizeof(record));
	assert_memory_equal(block->records, record, sizeof(record));
}

static void test_repeats_fold(UNUSED void **state)
{
	struct totals totals;

	for (unsigned int i = 0; i < 100000; i++)
		add(1 + i % 2, AUDIT_KIND_FILE, i % 10, START_NS + i);
	totals = read_back(1);
	assert_int_equal(totals.records, 5);
	assert_int_equal(totals.events, 50000);
}

static void test_a_flood_is_counted_and_hides_nothing_else(UNUSED void **state)
{
	const unsigned int flood = 200000;
	struct totals totals;

	open_log(8 * MIB);
	add(2, AUDIT_KIND_FILE, 0, START_NS);
	for (unsigned int i = 0; i < flood; i++)
		add(1, AUDIT_KIND_FILE, i, START_NS + i);
	add(2, AUDIT_KIND_FILE, 1, START_NS + flood);
	totals = read_back(1);
	assert_int_equal(totals.events, flood);
	assert_in_range(totals.detailed, 1000, flood / 20);
	assert_int_equal(read_back(2).detailed, 2);

	add(1, AUDIT_KIND_FILE, 0, START_NS + flood);
	assert_int_equal(read_back(1).detailed, totals.detailed);
	add(1, AUDIT_KIND_CONNECT, 0, START_NS + flood);
	assert_int_equal(read_back(1).detailed, totals.detailed + 1);
	add(1, AUDIT_KIND_FILE, 0, START_NS + DAY_NS);
	assert_int_equal(read_back(1).detailed, totals.detailed + 2);
}

static void test_rotation_bounds_the_size_and_keeps_the_chain(UNUSED void **state)
{
	uint32_t first, last;
	off_t size = 0;

	open_log(2 * MIB);
	write_blocks(200, 250);
	assert_int_equal(audit_segment_range(fixture.dir_fd, 0, &first, &last), 0);
	for (uint32_t number = first; number <= last; number++) {
		AUTO(close) int fd = open_segment(number);

		size += lseek(fd, 0, SEEK_END);
	}
	assert_in_range(size, 3 * MIB / 2, 2 * MIB);
	assert_int_equal(read_back(1).first_sequence + read_back(1).records, 200 * 250 + 1);
	assert_int_equal(verify(), 0);

	unlinkat(fixture.dir_fd, audit_segment_name(first + 2).text, 0);
	assert_broken("are missing");
	unlinkat(fixture.dir_fd, audit_segment_name(first).text, 0);
	assert_broken("rotation did not remove it");
}

static void test_a_reader_follows_through_rotation(UNUSED void **state)
{
	AUTO(audit_reader_free) struct audit_reader *reader = NULL;

	open_log(2 * MIB);
	assert_int_equal(audit_reader_open(fixture.dir_fd, 0, 0, &reader), 0);
	for (int round = 0; round < 10; round++) {
		assert_int_equal(drain(reader, 1).records, 0);
		write_blocks(15, 200);
		assert_int_equal(drain(reader, 1).records, 15 * 200);
	}
}

static void test_any_changed_byte_is_found(UNUSED void **state)
{
	AUTO(close) int fd = -1;

	write_blocks(3, 2);
	fd = open_segment(1);
	for (off_t offset = 0; offset < lseek(fd, 0, SEEK_END); offset++) {
		flip(fd, offset);
		if (verify() != -EBADMSG)
			fail_msg("a change at byte %ld went unseen", (long)offset);
		if (offset >= (off_t)sizeof(struct audit_file_header))
			read_back(1);
		flip(fd, offset);
	}
	assert_int_equal(verify(), 0);
}

static void test_a_removed_block_is_found(UNUSED void **state)
{
	const size_t start = sizeof(struct audit_file_header);
	AUTO(free) char *bytes = NULL;
	size_t size, block_size;

	write_blocks(3, 2);
	assert_int_equal(file_read(fixture.dir_fd, audit_segment_name(1).text, MIB, &bytes, &size),
			 0);
	block_size = (size - start) / 3;
	memmove(bytes + start + block_size, bytes + start + 2 * block_size, block_size);
	file_replace(fixture.dir_fd, audit_segment_name(1).text, bytes, size - block_size, S_IRWXU,
		     SURVIVES_CRASH);
	assert_broken("records 3 to 4 are missing");
}

static void test_a_cut_end_is_found_even_after_a_restart(UNUSED void **state)
{
	AUTO(close) int fd = -1;

	write_blocks(3, 2);
	fd = open_segment(1);
	assert_int_equal(ftruncate(fd, lseek(fd, -1, SEEK_END)), 0);
	assert_broken("records 5 to 6 are missing");

	open_log(1024 * MIB);
	assert_true(fixture.store->was_torn);
	write_blocks(1, 1);
	assert_broken("records 5 to 6 are missing");
}

static void test_a_crash_inside_a_write_breaks_nothing(UNUSED void **state)
{
	AUTO(close) int fd = -1;

	write_blocks(2, 2);
	open_log(1024 * MIB);
	assert_false(fixture.store->was_torn);
	write_blocks(1, 2);

	fd = open_segment(1);
	assert_int_equal(pwrite(fd, "part", 4, lseek(fd, 0, SEEK_END)), 4);
	open_log(1024 * MIB);
	assert_true(fixture.store->was_torn);
	write_blocks(1, 2);
	assert_int_equal(verify(), 0);
	assert_int_equal(read_back(1).records, 8);
}

static void test_a_refused_write_is_counted_and_taken_back(UNUSED void **state)
{
	struct rlimit saved;
	int err;

	write_blocks(1, 1);
	signal(SIGXFSZ, SIG_IGN);
	getrlimit(RLIMIT_FSIZE, &saved);
	setrlimit(RLIMIT_FSIZE, &(struct rlimit){ fixture.store->size + 10, saved.rlim_max });
	add(1, AUDIT_KIND_FILE, 0, START_NS);
	add(1, AUDIT_KIND_FILE, 0, START_NS);
	err = audit_journal_flush(fixture.journal);
	setrlimit(RLIMIT_FSIZE, &saved);
	assert_int_equal(err, -ENOSPC);
	assert_int_equal(fixture.refused, 2);

	write_blocks(1, 1);
	assert_int_equal(read_back(1).records, 2);
	assert_int_equal(verify(), 0);
}

static void test_a_later_format_is_left_alone(UNUSED void **state)
{
	AUTO(close) int fd = -1;

	write_blocks(1, 1);
	close_log();
	fd = open_segment(1);
	flip(fd, offsetof(struct audit_file_header, version));
	assert_int_equal(audit_store_open(fixture.dir_fd, MIB, &fixture.store), -EPROTONOSUPPORT);
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_every_field_comes_back),
		TEST(test_the_stored_form_is_stable),
		TEST(test_repeats_fold),
		TEST(test_a_flood_is_counted_and_hides_nothing_else),
		TEST(test_rotation_bounds_the_size_and_keeps_the_chain),
		TEST(test_a_reader_follows_through_rotation),
		TEST(test_any_changed_byte_is_found),
		TEST(test_a_removed_block_is_found),
		TEST(test_a_cut_end_is_found_even_after_a_restart),
		TEST(test_a_crash_inside_a_write_breaks_nothing),
		TEST(test_a_refused_write_is_counted_and_taken_back),
		TEST(test_a_later_format_is_left_alone),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
