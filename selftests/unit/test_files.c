// SPDX-License-Identifier: Apache-2.0
#include "selftests/unit/policy_fixture.h"

#define FILES(lists) "filesystem_policy: {" lists "}\n"
#define reading(path) fixture_file(QUESTION_READ, path)
#define writing(path) fixture_file(QUESTION_WRITE, path)
#define running(path) fixture_file(QUESTION_EXEC, path)

static uint32_t flags_of(const char *path)
{
	return evaluate_file_rule(fixture.image, path)->flags;
}

static void the_default_is_the_baseline_and_the_workdir(void **state UNUSED)
{
	fixture_create("/etc/hosts", 0644);
	fixture_create("/proc/", 0555);
	fixture_create("/etc/shadow", 0600);
	fixture_create("/run/resolver/conf", 0644);
	fixture_create("/tmp/of-the-host", 0644);
	fixture_link("/etc/resolv.conf", "../run/resolver/conf");
	fixture_link("/bin", "usr/bin");
	assert_int_equal(fixture_try_sources(NULL, 0), 0);
	assert_allowed(running("/bin/curl"));
	assert_denied(writing("/usr/bin/curl"));
	assert_allowed(writing("/work/a"));
	assert_denied(reading("/work-b"));
	assert_allowed(reading("/etc/hosts"));
	assert_denied(reading("/etc/shadow"));
	assert_allowed(reading("/proc/self/environ"));
	assert_denied(reading("/proc/1/environ"));
	assert_allowed(reading("/run/resolver/conf"));
	assert_denied(reading("/run/resolver"));
	assert_denied(reading("/var/log/syslog"));
	assert_allowed(writing("/tmp/new"));
	assert_denied(reading("/tmp/of-the-host"));
	assert_denied(reading("/home/me/.ssh/id"));
	assert_true(fixture.image->settings->private_home);
	assert_int_equal(flags_of("/tmp"), FILE_PRIVATE | FILE_RUN_ONLY);
}

static void the_most_specific_entry_wins(void **state UNUSED)
{
	fixture_compile(FILES(
		"read_write: [/d/, /d/r/w, /d/tie], read_only: [//d/./r, /d/tie, /d/x/ok], deny: [/d/x]"));
	assert_allowed(writing("/d/r.txt"));
	assert_denied(writing("/d/r/a"));
	assert_allowed(writing("/d/r/w/a"));
	assert_denied(writing("/d/tie"));
	assert_allowed(reading("/d/tie"));
	assert_denied(reading("/d/x/a"));
	assert_allowed(reading("/d/x/ok/a"));
	assert_denied(reading("/work"));
	assert_int_equal(flags_of("/d"), FILE_CREATE);
	assert_int_equal(flags_of("/d/r"), FILE_NARROWS);
}

static void the_baseline_yields_to_a_deny_and_narrows_nothing(void **state UNUSED)
{
	fixture_create("/dev/urandom", 0666);
	fixture_create("/sys/devices/system/cpu/", 0755);
	fixture.context.landlock = true;
	fixture_compile(FILES("read_write: [/dev, /sys, /tmp], read_only: [/dev/urandom]"));
	assert_allowed(writing("/sys/devices/system/cpu/x"));
	assert_int_equal(flags_of("/tmp"), FILE_PRIVATE);
	assert_true(flags_of("/dev/shm") & FILE_PRIVATE);
	fixture_compile(FILES("deny: [/dev, /tmp]"));
	assert_denied(reading("/dev/urandom"));
	assert_denied(reading("/tmp"));
}

static void a_workdir_that_holds_the_home_is_not_granted(void **state UNUSED)
{
	static const char *const workdirs[] = { "/", "/home", "/home/me" };

	for (size_t i = 0; i < ARRAY_SIZE(workdirs); i++) {
		fixture.context.workdir = workdirs[i];
		assert_false(fixture_compile("version: 1")->settings->workdir_granted);
		assert_int_equal(fixture_said("notice: the working directory"), 1);
	}
	assert_false(fixture_compile(FILES("include_workdir: true, read_write: [~]"))
			     ->settings->private_home);
	assert_int_equal(fixture.diagnostics.count, 0);
	assert_allowed(writing("/home/me/a"));
}

static void a_link_that_the_sandbox_can_swap_redirects_nothing(void **state UNUSED)
{
	fixture_create("/secret/key", 0644);
	fixture_link("/work/out", "/secret");
	fixture_link("/work/self", "/work");
	fixture_link("/srv/trusted", "/secret");
	fixture_compile(FILES(
		"include_workdir: true, read_only: [/work/out/key], read_write: [/work/self]"));
	assert_denied(reading("/secret/key"));
	assert_int_equal(fixture_said("could point elsewhere"), 1);
	fixture_assert_refused(FILES("include_workdir: true, deny: [/work/out/key]"), "/work/out,");
	fixture_compile(FILES("include_workdir: true, read_only: [/srv/trusted]"));
	assert_allowed(reading("/secret/key"));

	fixture_compile("unix_sockets: [/work/out/s, /srv/trusted/t, '@a']");
	assert_denied(fixture_file(QUESTION_SOCKET, "/secret/s"));
	assert_allowed(fixture_file(QUESTION_SOCKET, "/secret/t"));
	assert_allowed(fixture_file(QUESTION_SOCKET, "@a"));
	assert_denied(fixture_file(QUESTION_SOCKET, "@a/b"));
}

static void what_narrows_a_grant_is_never_skipped(void **state UNUSED)
{
	fixture_create("/work/real/", 0755);
	fixture_link("/work/config", "real");
	fixture_assert_refused(FILES("read_write: [/work], read_only: [/work/config]"), "symlink");
	fixture_assert_refused(FILES("read_write: [/work], read_only: ['/work/*.csv']"), "glob");
	fixture_compile(FILES("read_write: [/work], read_only: [/work/real, '/data/*.csv']"));
	assert_denied(writing("/work/config/a"));
}

static void a_link_loop_is_absent(void **state UNUSED)
{
	fixture_link("/a", "b");
	fixture_link("/b", "/a");
	fixture_compile(FILES("read_only: [/a/x]"));
	assert_int_equal(fixture_said("absent on this host"), 1);
}

static void protected_paths_stay_denied(void **state UNUSED)
{
	const struct policy_mount mount = { "/var", "/mnt" };

	fixture_create("/var/state/ca/", 0755);
	fixture.context.protected_paths = WORDS("/var/state");
	fixture.context.readable_paths = WORDS("/var/state/ca");
	fixture.context.mounts = &mount;
	fixture.context.protected_count = fixture.context.readable_count =
		fixture.context.mount_count = 1;
	fixture_compile(FILES(
		"read_write: [/var, /var/state/keys, /var/state/ca, /mnt]") "unix_sockets: [/var]");
	assert_allowed(writing("/var/a"));
	assert_denied(reading("/var/state/keys/a"));
	assert_denied(reading("/mnt/state/keys/a"));
	assert_allowed(reading("/var/state/ca/a"));
	assert_denied(writing("/var/state/ca/a"));
	assert_denied(fixture_file(QUESTION_SOCKET, "/var/state/control.sock"));
}

static void absent_paths_give_one_notice_or_an_error(void **state UNUSED)
{
	const struct policy_mount mount = { "/work", "/data/in" };
	const char *strict = FILES(
		"read_only: [/data/in], read_write: [/new]") "landlock: {compatibility: strict}";

	fixture_compile(FILES("read_only: [/a, /b, /usr, /proc/self]"));
	assert_int_equal(fixture.diagnostics.count, 1);
	assert_int_equal(fixture_said("so skipped: /a, /b"), 1);
	fixture_assert_refused(strict, "hard_requirement");
	fixture.context.mounts = &mount;
	fixture.context.mount_count = 1;
	fixture_compile(strict);
	assert_int_equal(fixture.diagnostics.count, 0);
}

static void a_mount_that_has_become_a_link_is_refused(void **state UNUSED)
{
	const struct policy_mount mount = { "/work/data", "/mnt" };

	fixture_link("/work/data", "/home/me");
	fixture.context.mounts = &mount;
	fixture.context.mount_count = 1;
	assert_int_equal(fixture_try(FILES("read_write: [/work, /mnt]")), -EINVAL);
	assert_int_equal(fixture_said("has become a symlink"), 1);
	fixture.context.mounts = &(struct policy_mount){ "/home/me", "/mnt" };
	fixture_compile(FILES("read_write: [/work, /mnt]"));
}

static void landlock_narrows_only_directories_that_exist(void **state UNUSED)
{
	fixture_create("/work/.env", 0644);
	fixture_create("/work/.git/", 0755);
	fixture_compile(FILES("read_write: [/work], deny: [/work/.env, /work/later]"));
	fixture.context.landlock = true;
	fixture_assert_refused(FILES("read_write: [/work], deny: [/work/.env]"),
			       "is a file inside");
	fixture_assert_refused(FILES("read_write: [/work], deny: [/work/later]"), "is absent");
	fixture_compile(
		FILES("read_write: [/work], read_only: [/work/later], deny: [/work/.git, ~/.ssh]"));
}

static void exec_rules_narrow_what_is_readable(void **state UNUSED)
{
	fixture_link("/bin", "usr/bin");
	fixture_link("/usr/bin/fetch", "curl");
	fixture_compile(
		"process: {exec: {allow: ['/bin/*', '/opt/**'], deny: [/bin/fetch, '/usr/bin/{nc,ssh}']}}");
	assert_allowed(running("/usr/bin/git"));
	assert_denied(running("/usr/bin/curl"));
	assert_denied(running("/usr/bin/ssh"));
	assert_denied(running("/work/a.out"));
	assert_denied(running("/opt/unreadable"));
	fixture_compile("process: {exec: {deny: ['**/fetch']}}");
	assert_denied(running("/usr/bin/fetch"));
	assert_allowed(running("/usr/bin/git"));
	fixture_assert_refused("process: {exec: {deny: [/usr/bin/]}}", "is a directory");
	fixture_compile("process: {exec: {allow: []}}");
	assert_denied(running("/usr/bin/git"));
}

static void the_gpu_is_granted_on_request(void **state UNUSED)
{
	fixture_create("/dev/nvidia0", 0666);
	fixture_compile("version: 1");
	assert_denied(reading("/dev/nvidia0"));
	fixture.context.gpu = true;
	fixture_compile("version: 1");
	assert_allowed(writing("/dev/nvidia0"));
}

static void an_images_link_does_not_revive_a_denied_workdir(void **state UNUSED)
{
	fixture_create("/d/work/secret", 0644);
	fixture_create("/d/open/a", 0644);
	fixture_link("/opt", "d/work");
	fixture.context.workdir = "/d/work";
	fixture.context.foreign_links = true;
	fixture_compile(FILES("include_workdir: true, read_only: [/opt, /d/open], deny: [/d]"));
	assert_denied(reading("/d/work/secret"));
	assert_allowed(reading("/d/open/a"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		POLICY_TEST(the_default_is_the_baseline_and_the_workdir),
		POLICY_TEST(the_most_specific_entry_wins),
		POLICY_TEST(the_baseline_yields_to_a_deny_and_narrows_nothing),
		POLICY_TEST(a_workdir_that_holds_the_home_is_not_granted),
		POLICY_TEST(a_link_that_the_sandbox_can_swap_redirects_nothing),
		POLICY_TEST(what_narrows_a_grant_is_never_skipped),
		POLICY_TEST(an_images_link_does_not_revive_a_denied_workdir),
		POLICY_TEST(a_link_loop_is_absent),
		POLICY_TEST(protected_paths_stay_denied),
		POLICY_TEST(absent_paths_give_one_notice_or_an_error),
		POLICY_TEST(a_mount_that_has_become_a_link_is_refused),
		POLICY_TEST(landlock_narrows_only_directories_that_exist),
		POLICY_TEST(exec_rules_narrow_what_is_readable),
		POLICY_TEST(the_gpu_is_granted_on_request),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
