// SPDX-License-Identifier: Apache-2.0
#include "loader/lsm_programs.h"

#include "common/file.h"

#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <bpf/lsm.skel.h>
#include <bpf/lsm_probing.skel.h>
#include <limits.h>

#define FINAL_DIR "lsm"
/* Filled first and then renamed, so that a crash never leaves half of the programs to adopt. */
#define STAGING_DIR "lsm_staging"
#define DORMANT_SUFFIX "_program"
#define HOOK_NAME_MAX 64
/* The kernel releases an unpinned link later, and until then its program cannot attach again. */
#define RELEASE_POLL_MICROSECONDS 10000
#define RELEASE_POLLS_MAX 500

DEFINE_AUTO(struct btf *, btf__free)
DEFINE_AUTO(struct bpf_object *, bpf_object__close)

/* Programs whose hook only some kernels have. Any other missing hook is an error. */
static const struct variant {
	const char *program;
	int arguments; /* of the hook; 0 for any number */
} variants[] = {
	{ "osbpf_ftruncate", 0 }, { "osbpf_setattr2", 2 },  { "osbpf_setattr3", 3 },
	{ "osbpf_set_acl", 0 },	  { "osbpf_rm_acl", 0 },    { "osbpf_set_flags", 0 },
	{ "osbpf_ioctl32", 0 },	  { "osbpf_uring_cmd", 0 }, { "osbpf_uring_id", 0 },
};

/* Attached only by lsm_programs_watch(). */
static const char *const dormant[] = { "osbpf_use",  "osbpf_mprotect",	"osbpf_send",
				       "osbpf_recv", "osbpf_mq_create", "osbpf_mq_unlink" };

static bool is_dormant(const char *program)
{
	for (size_t i = 0; i < ARRAY_SIZE(dormant); i++) {
		if (streq(program, dormant[i]))
			return true;
	}
	return false;
}

static bool kernel_has(const struct btf *kernel, const char *function)
{
	return btf__find_by_name_kind(kernel, function, BTF_KIND_FUNC) > 0;
}

/* Returns the hook's type id, or a negative number. */
static int hook_find(const struct btf *kernel, const char *hook)
{
	char function[HOOK_NAME_MAX];

	snprintf(function, sizeof(function), "bpf_lsm_%s", hook);
	return btf__find_by_name_kind(kernel, function, BTF_KIND_FUNC);
}

/* Negative if there is no such hook. */
static int hook_arguments(const struct btf *kernel, const char *hook)
{
	int id = hook_find(kernel, hook);

	return id < 0 ? id : btf_vlen(btf__type_by_id(kernel, btf__type_by_id(kernel, id)->type));
}

static int attach(int program_fd)
{
	return bpf_raw_tracepoint_open(NULL, program_fd);
}

/* A program that does nothing tells a host that runs none from a verifier that refuses ours. */
static int try_empty_program(const struct btf *kernel, struct failure *failure)
{
	static const struct bpf_insn allow[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_0 },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = BPF_LSM_MAC,
		    .attach_btf_id = hook_find(kernel, "userns_create"));
	AUTO(close)
	int program = bpf_prog_load(BPF_PROG_TYPE_LSM, "osbpf_trial", "GPL", allow,
				    ARRAY_SIZE(allow), &options);
	AUTO(close) int link = program < 0 ? program : attach(program);

	if (link < 0)
		return fail(failure, EOPNOTSUPP, "the kernel refuses to %s BPF-LSM programs: %s",
			    program < 0 ? "load" : "attach", strerror(-link));
	return 0;
}

static int check_kernel(const struct btf *kernel, struct failure *failure)
{
	static const struct {
		const char *function, *lack;
	} needs[] = {
		{ "bpf_lsm_file_open", "was built without CONFIG_BPF_LSM" },
		{ "bpf_lsm_path_rename", "was built without CONFIG_SECURITY_PATH" },
		{ "bpf_lsm_socket_create", "was built without CONFIG_SECURITY_NETWORK" },
		{ "bpf_lsm_userns_create", "is older than Linux 6.1" },
		/* Without it, a program that is preempted is skipped for others on that CPU. */
		{ "__bpf_prog_enter_recur",
		  "can skip LSM programs; update to a later 6.1 release" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(needs); i++) {
		if (!kernel_has(kernel, needs[i].function))
			return fail(failure, EOPNOTSUPP, "the kernel %s", needs[i].lack);
	}
	return try_empty_program(kernel, failure);
}

static void choose_variants(struct bpf_object *object, const struct btf *kernel)
{
	for (size_t i = 0; i < ARRAY_SIZE(variants); i++) {
		struct bpf_program *program =
			bpf_object__find_program_by_name(object, variants[i].program);
		int arguments = hook_arguments(
			kernel, after_prefix(bpf_program__section_name(program), "lsm/"));

		bpf_program__set_autoload(program, variants[i].arguments
							   ? arguments == variants[i].arguments
							   : arguments >= 0);
	}
}

static int object_load(const char *pins, struct failure *failure, struct bpf_object **ret_object)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .object_name = "osbpf_lsm",
		    .pin_root_path = pins);
	AUTO(btf__free) struct btf *kernel = btf__load_vmlinux_btf();
	AUTO(bpf_object__close) struct bpf_object *object = NULL;
	const void *bytes;
	size_t size;
	int err;

	if (!kernel)
		return fail(failure, EOPNOTSUPP, "the kernel was built without BTF");
	err = check_kernel(kernel, failure);
	if (err)
		return err;

	/* The may_goto instruction shows in no type; arenas came in the same release. */
	bytes = kernel_has(kernel, "bpf_arena_alloc_pages") ? osbpf_lsm__elf_bytes(&size)
							    : osbpf_lsm_probing__elf_bytes(&size);
	object = bpf_object__open_mem(bytes, size, &options);
	if (!object)
		return fail(failure, EIO, "cannot open the LSM programs: %s", strerror(errno));
	choose_variants(object, kernel);
	err = bpf_object__load(object);
	if (err)
		return fail(failure, EIO,
			    "the kernel runs BPF-LSM, yet refuses osbpf's programs: %s",
			    strerror(-err));
	*ret_object = MOVE(object);
	return 0;
}

static const char *pin_path(char path[PATH_MAX], const char *pins, const char *directory,
			    const char *name, const char *suffix)
{
	snprintf(path, PATH_MAX, "%s/%s/%s%s", pins, directory, name, suffix);
	return path;
}

static int attach_and_pin(int program_fd, const char *path)
{
	AUTO(close) int link = attach(program_fd);

	return link < 0 ? link : bpf_obj_pin(link, path);
}

static void directory_remove(const char *pins, const char *name)
{
	char path[PATH_MAX];
	AUTO(closedir)
	DIR *directory = directory_open(AT_FDCWD, pin_path(path, pins, name, "", ""));
	const int fd = directory ? dirfd(directory) : -1;

	if (fd < 0)
		return;
	for (const struct dirent *entry; (entry = directory_next(directory));)
		unlinkat(fd, entry->d_name, 0);
	rmdir(path);
}

static int object_pin(struct bpf_object *object, const char *pins, struct failure *failure)
{
	char path[PATH_MAX], final[PATH_MAX];
	struct bpf_program *program;

	if (mkdir(pin_path(path, pins, STAGING_DIR, "", ""), S_IRWXU))
		return fail(failure, errno, "cannot create %s: %m", path);
	bpf_object__for_each_program(program, object) {
		const char *name = bpf_program__name(program);
		int fd = bpf_program__fd(program), err;

		if (!bpf_program__autoload(program))
			continue;
		/* It finds an address for the quick walk, which is not taken if this fails. */
		if (bpf_program__type(program) == BPF_PROG_TYPE_SYSCALL) {
			LIBBPF_OPTS(bpf_test_run_opts, run);

			bpf_prog_test_run_opts(fd, &run);
			continue;
		}
		err = is_dormant(name)
			      ? bpf_obj_pin(fd,
					    pin_path(path, pins, STAGING_DIR, name, DORMANT_SUFFIX))
			      : attach_and_pin(fd, pin_path(path, pins, STAGING_DIR, name, ""));
		if (err)
			return fail(failure, EIO, "cannot attach %s: %s", name, strerror(-err));
	}
	if (rename(pin_path(path, pins, STAGING_DIR, "", ""),
		   pin_path(final, pins, FINAL_DIR, "", "")))
		return fail(failure, errno, "cannot create %s: %m", final);
	return 0;
}

int lsm_programs_ensure(const char *pins, struct failure *failure)
{
	AUTO(bpf_object__close) struct bpf_object *object = NULL;
	char path[PATH_MAX];
	int err;

	if (access(pin_path(path, pins, FINAL_DIR, "", ""), F_OK) == 0)
		return 0;
	directory_remove(pins, STAGING_DIR);
	err = object_load(pins, failure, &object) ?: object_pin(object, pins, failure);
	if (err)
		directory_remove(pins, STAGING_DIR);
	return err;
}

void lsm_programs_remove(const char *pins)
{
	directory_remove(pins, FINAL_DIR);
}

static int wake(const char *pins, const char *name, const char *link_path)
{
	char path[PATH_MAX];
	AUTO(close)
	int program = bpf_obj_get(pin_path(path, pins, FINAL_DIR, name, DORMANT_SUFFIX));
	int err = program < 0 ? program : attach_and_pin(program, link_path);

	for (int i = 0; err == -EBUSY && i < RELEASE_POLLS_MAX; i++) {
		usleep(RELEASE_POLL_MICROSECONDS);
		err = attach_and_pin(program, link_path);
	}
	return err;
}

int lsm_programs_watch(const char *pins, struct failure *failure)
{
	for (size_t i = 0; i < ARRAY_SIZE(dormant); i++) {
		char link[PATH_MAX];
		int err;

		pin_path(link, pins, FINAL_DIR, dormant[i], "");
		err = access(link, F_OK) ? wake(pins, dormant[i], link) : 0;
		if (err)
			return fail(failure, err, "cannot attach %s: %m", dormant[i]);
	}
	return 0;
}

void lsm_programs_rest(const char *pins)
{
	char link[PATH_MAX];

	for (size_t i = 0; i < ARRAY_SIZE(dormant); i++)
		unlink(pin_path(link, pins, FINAL_DIR, dormant[i], ""));
}
