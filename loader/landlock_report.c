// SPDX-License-Identifier: Apache-2.0
#include "loader/landlock_report.h"

#include <bpf/btf.h>
#include <bpf/landlock.skel.h>
#include <limits.h>

/* Pinned last, so it stands for all of them. */
#define FILE_LINK_PIN "osbpf_ll_file_link"
#define SIGNAL_LINK_PIN "osbpf_ll_signal_link"
/* Of both tracepoints, with the data pointer that each one's type starts with. */
#define TRACEPOINT_PARAMETERS 7

DEFINE_AUTO(struct btf *, btf__free)
DEFINE_AUTO(struct osbpf_landlock *, osbpf_landlock__destroy)
DEFINE_AUTO(struct bpf_link *, bpf_link__destroy)

/* A raw tracepoint's arguments are untyped, so a changed list would be misread without a word. */
static bool has_tracepoint(const struct btf *kernel, const char *type_name)
{
	int id = btf__find_by_name_kind(kernel, type_name, BTF_KIND_TYPEDEF);
	const struct btf_type *pointer;

	if (id < 0)
		return false;
	pointer = btf__type_by_id(kernel, btf__type_by_id(kernel, id)->type);
	return btf_vlen(btf__type_by_id(kernel, pointer->type)) == TRACEPOINT_PARAMETERS;
}

static bool kernel_traces_denials(void)
{
	AUTO(btf__free) struct btf *kernel = btf__load_vmlinux_btf();

	return kernel && btf__find_by_name_kind(kernel, "landlock_blockers", BTF_KIND_STRUCT) > 0 &&
	       has_tracepoint(kernel, "btf_trace_landlock_deny_access_fs") &&
	       has_tracepoint(kernel, "btf_trace_landlock_deny_scope_signal");
}

static int attach(const struct bpf_program *program, const char *pin_dir, const char *name)
{
	AUTO(bpf_link__destroy) struct bpf_link *link = bpf_program__attach(program);
	char path[PATH_MAX];

	if (!link)
		return -errno;
	snprintf(path, sizeof(path), "%s/%s", pin_dir, name);
	unlink(path);
	return bpf_link__pin(link, path);
}

int landlock_report_start(const char *pin_dir)
{
	LIBBPF_OPTS(bpf_object_open_opts, options, .pin_root_path = pin_dir);
	AUTO(osbpf_landlock__destroy) struct osbpf_landlock *object = NULL;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" FILE_LINK_PIN, pin_dir);
	if (access(path, F_OK) == 0)
		return 0;
	if (!kernel_traces_denials())
		return -EOPNOTSUPP;

	object = osbpf_landlock__open_opts(&options);
	if (!object)
		return -errno;
	return osbpf_landlock__load(object)
		       ?: attach(object->progs.osbpf_ll_signal, pin_dir, SIGNAL_LINK_PIN)
		       ?: attach(object->progs.osbpf_ll_file, pin_dir, FILE_LINK_PIN);
}
