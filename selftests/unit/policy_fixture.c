// SPDX-License-Identifier: Apache-2.0
#include "selftests/unit/policy_fixture.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>

#define DIRECTORY_MODE 0755
#define WALK_DESCRIPTORS 16

struct policy_fixture fixture;

int policy_fixture_set_up(void **state UNUSED)
{
	fixture = (struct policy_fixture){
		.root = "/tmp/osbpf-policy-XXXXXX",
		.context = { .workdir = "/work", .home = "/home/me" },
	};
	assert_non_null(mkdtemp(fixture.root));
	fixture.context.root_fd = open(fixture.root, O_PATH | O_CLOEXEC);
	fixture_create("/usr/bin/curl", DIRECTORY_MODE);
	fixture_create("/work/", DIRECTORY_MODE);
	fixture_create("/home/me/", DIRECTORY_MODE);
	fixture_create("/tmp/", DIRECTORY_MODE);
	return 0;
}

static int remove_entry(const char *path, const struct stat *status UNUSED, int type UNUSED,
			struct FTW *walk UNUSED)
{
	return remove(path);
}

int policy_fixture_tear_down(void **state UNUSED)
{
	image_unref(fixture.image);
	diagnostics_clear(&fixture.diagnostics);
	arena_clear(&fixture.arena);
	close(fixture.context.root_fd);
	return nftw(fixture.root, remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS);
}

static const char *make_parents(const char *path)
{
	char *whole = arena_format(&fixture.arena, "%s%s", fixture.root, path);

	for (char *slash = whole + strlen(fixture.root); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		assert_true(mkdir(whole, DIRECTORY_MODE) == 0 || errno == EEXIST);
		*slash = '/';
	}
	return whole;
}

void fixture_create(const char *path, mode_t mode)
{
	const char *whole = make_parents(path);

	if (path[strlen(path) - 1] != '/')
		assert_int_equal(mknod(whole, S_IFREG, 0), 0);
	assert_int_equal(chmod(whole, mode), 0);
}

void fixture_link(const char *path, const char *target)
{
	assert_int_equal(symlink(target, make_parents(path)), 0);
}

struct policy_source fixture_source(enum source_kind kind, const char *name, const char *text)
{
	return (struct policy_source){
		.kind = kind, .name = name, .text = text, .size = strlen(text)
	};
}

int fixture_try_sources(const struct policy_source *sources, size_t count)
{
	image_unref(MOVE(fixture.image));
	diagnostics_clear(&fixture.diagnostics);
	return policy_compile(sources, count, &fixture.context, &fixture.diagnostics,
			      &fixture.image);
}

int fixture_try(const char *text)
{
	struct policy_source source = fixture_source(SOURCE_FILE, "p.yaml", text);

	return fixture_try_sources(&source, 1);
}

const struct image *fixture_compile(const char *text)
{
	if (fixture_try(text)) {
		diagnostics_print(&fixture.diagnostics, stderr);
		fail_msg("refused: %.600s", text);
	}
	return fixture.image;
}

size_t fixture_said(const char *words)
{
	size_t count = 0;

	for (size_t i = 0; i < fixture.diagnostics.count; i++)
		count += strstr(fixture.diagnostics.items[i].text, words) != NULL;
	return count;
}

void fixture_assert_refused(const char *text, const char *words)
{
	if (fixture_try(text) == -EINVAL && fixture_said(words) && fixture_said("p.yaml:"))
		return;
	diagnostics_print(&fixture.diagnostics, stderr);
	fail_msg("not refused with \"%s\": %.600s", words, text);
}

enum policy_verdict fixture_ask(struct question question)
{
	AUTO(view_close) struct view view = { 0 };

	assert_int_equal(view_open(&view, &fixture.context, &fixture.arena, &fixture.diagnostics),
			 0);
	if (question_ask(&question, fixture.image, &view, &fixture.answer))
		fail_msg("%s", fixture.answer.detail);
	return fixture.answer.decision.verdict;
}

enum policy_verdict fixture_connect(const char *authority, const char *resolves_to)
{
	return fixture_ask((struct question){
		QUESTION_CONNECT, authority, { "/usr/bin/curl" }, 1, .resolves_to = resolves_to });
}

enum policy_verdict fixture_request(const char *method, const char *url, const char *body)
{
	if (*url == '/')
		url = arena_format(&fixture.arena, "https://api.example%s", url);
	return fixture_ask((struct question){
		QUESTION_REQUEST, url, { "/usr/bin/curl" }, 1, .method = method, .body = body });
}

enum policy_verdict fixture_file(enum question_kind kind, const char *path)
{
	return fixture_ask((struct question){ .kind = kind, .subject = path });
}

uint32_t fixture_random(uint64_t *seed, uint32_t bound)
{
	/* Knuth's MMIX constants. */
	*seed = *seed * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t)(*seed >> 33) % bound;
}
