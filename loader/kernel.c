// SPDX-License-Identifier: Apache-2.0
#include "loader/flow.h"
#include "loader/kernel_private.h"
#include "loader/lsm.h"
#include "loader/rows.h"
#include "loader/sweep.h"
#include "policy-compiler/net_tables.h"

#include <bpf/bpf.h>
#include <malloc.h>

DEFINE_AUTO(struct kernel *, kernel_close)

static struct kernel_sandbox *sandbox_track(struct kernel *kernel, uint32_t id)
{
	struct kernel_sandbox *sandbox = calloc(1, sizeof(*sandbox));

	if (!sandbox)
		return NULL;
	sandbox->row = &kernel->pins->sandboxes[id % OSBPF_SANDBOXES_MAX];
	sandbox->names = (struct name_pool){ .pins = kernel->pins, .sandbox = id };
	kernel->sandboxes[id % OSBPF_SANDBOXES_MAX] = sandbox;
	return sandbox;
}

static void sandbox_untrack(struct kernel_sandbox **slot, bool erase)
{
	AUTO(free) struct kernel_sandbox *sandbox = MOVE(*slot);

	if (!sandbox)
		return;
	pool_clear(&sandbox->names, erase);
	image_unref(sandbox->image);
}

/* A name that cannot be taken in is dropped; the program that has it cached looks it up again. */
static bool adopt_or_drop_name(const void *untyped_key, void *context)
{
	const struct osbpf_name_key *key = untyped_key;
	const struct kernel *kernel = context;
	struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, key->sandbox);
	struct osbpf_name row;

	return !sandbox || bpf_map_lookup_elem(kernel_map(kernel, MAP_NAMES), key, &row) ||
	       pool_adopt(&sandbox->names, key->address, &row);
}

static bool every_row(const void *key UNUSED, void *context UNUSED)
{
	return true;
}

static int adopt_state(struct kernel *kernel)
{
	int err = bindings_adopt(kernel);

	for (size_t i = 0; i < OSBPF_SANDBOXES_MAX && !err; i++) {
		uint32_t id = kernel->pins->sandboxes[i].id;

		if (id && !sandbox_track(kernel, id))
			err = -ENOMEM;
		else if (id)
			kernel->sandboxes[i]->was_bound = true;
	}
	if (!err)
		err = rows_visit(kernel_map(kernel, MAP_NAMES), sizeof(struct osbpf_name_key),
				 adopt_or_drop_name, kernel);
	/* The listeners closed with the last controller. */
	return err
		       ?: rows_visit(kernel_map(kernel, MAP_LISTENERS),
				     sizeof(struct osbpf_listener_key), every_row, NULL);
}

int kernel_open(const char *pin_dir, struct failure *failure, struct kernel **ret_kernel)
{
	AUTO(kernel_close) struct kernel *kernel = calloc(1, sizeof(*kernel));
	int err;

	if (!kernel)
		return fail(failure, ENOMEM, "%m");
	err = pins_open(pin_dir, failure, &kernel->pins);
	if (err)
		return err;
	err = lsm_open(pin_dir, &kernel->lsm_absence, &kernel->lsm);
	if (err && err != -EOPNOTSUPP)
		return fail(failure, err, "%s", kernel->lsm_absence.text);

	err = adopt_state(kernel);
	if (err)
		return fail(failure, err, "cannot adopt the state in %s: %m", pin_dir);

	err = sweeper_start(kernel->pins, kernel->lsm, &kernel->sweeper);
	if (err)
		return fail(failure, err, "cannot start sweeping the BPF maps: %m");
	if (kernel->pins->instance->last_generation)
		sweeper_settle(kernel->sweeper);
	idle_cgroup_make(kernel);
	/* libbpf has read and freed megabytes of the kernel's type information. */
	malloc_trim(0);
	*ret_kernel = MOVE(kernel);
	return 0;
}

void kernel_close(struct kernel *kernel)
{
	if (!kernel)
		return;
	sweeper_stop(kernel->sweeper);
	if (kernel->pins)
		idle_cgroup_remove(kernel);
	for (size_t i = 0; i < OSBPF_SANDBOXES_MAX; i++)
		sandbox_untrack(&kernel->sandboxes[i], false);
	lsm_free(kernel->lsm);
	pins_close(kernel->pins);
	free(kernel);
}

void kernel_destroy(struct kernel *kernel)
{
	if (kernel)
		pins_remove(kernel->pins);
	kernel_close(kernel);
}

const char *kernel_pin_dir(const struct kernel *kernel)
{
	return kernel->pins->directory;
}

struct lsm *kernel_lsm(const struct kernel *kernel)
{
	return kernel->lsm;
}

const char *kernel_lsm_absence(const struct kernel *kernel)
{
	return kernel->lsm_absence.text;
}

int kernel_sandbox_adopt(struct kernel *kernel, uint32_t id, const char *name,
			 struct failure *failure)
{
	struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);
	struct osbpf_instance *instance = kernel->pins->instance;

	if (!sandbox) {
		if (id == 0 || kernel->sandboxes[id % OSBPF_SANDBOXES_MAX])
			return fail(failure, EEXIST, "the kernel's row for sandbox %u is taken",
				    id);
		sandbox = sandbox_track(kernel, id);
		if (!sandbox)
			return fail(failure, ENOMEM, "%m");
		instance->last_sandbox = MAX(instance->last_sandbox, id);
		__atomic_store_n(&sandbox->row->former_id, 0, __ATOMIC_SEQ_CST);
		*sandbox->row = (struct osbpf_sandbox){ 0 };
		snprintf(sandbox->row->name, sizeof(sandbox->row->name), "%s", name);
		__atomic_store_n(&sandbox->row->id, id, __ATOMIC_RELEASE);
	}
	sandbox->claimed = true;
	return 0;
}

int kernel_sandbox_add(struct kernel *kernel, const char *name, struct failure *failure,
		       uint32_t *ret_id)
{
	uint32_t id = kernel->pins->instance->last_sandbox;

	for (int tried = 0; tried < OSBPF_SANDBOXES_MAX && ++id != 0; tried++) {
		int err;

		if (kernel->sandboxes[id % OSBPF_SANDBOXES_MAX])
			continue;
		err = kernel_sandbox_adopt(kernel, id, name, failure);
		if (!err)
			*ret_id = id;
		return err;
	}
	return fail(failure, ENOSPC,
		    "there are %d sandboxes, the most that there can be; unload some",
		    OSBPF_SANDBOXES_MAX);
}

void kernel_sandbox_remove(struct kernel *kernel, uint32_t id)
{
	struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);

	if (!sandbox)
		return;
	__atomic_store_n(&sandbox->row->generation, 0, __ATOMIC_RELEASE);
	__atomic_store_n(&sandbox->row->former_id, id, __ATOMIC_RELEASE);
	__atomic_store_n(&sandbox->row->id, 0, __ATOMIC_SEQ_CST);
	forget_reads(kernel, id, sandbox->row->marks);
	sandbox_untrack(&kernel->sandboxes[id % OSBPF_SANDBOXES_MAX], true);
	sweeper_settle(kernel->sweeper);
}

static int report_busy(const char *path UNUSED, void *context UNUSED)
{
	return -EBUSY;
}

void kernel_drop_unadopted(struct kernel *kernel)
{
	for (size_t i = 0; i < OSBPF_SANDBOXES_MAX; i++) {
		const struct kernel_sandbox *sandbox = kernel->sandboxes[i];

		if (sandbox && !sandbox->claimed &&
		    bindings_visit(kernel, sandbox->row->id, report_busy, NULL) == 0)
			kernel_sandbox_remove(kernel, sandbox->row->id);
	}
}

const volatile struct osbpf_sandbox *kernel_sandbox_row(const struct kernel *kernel, uint32_t id)
{
	const struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);

	return sandbox ? sandbox->row : NULL;
}

static int write_table(const struct kernel *kernel, enum map_id map, const struct net_table *table)
{
	return rows_write(kernel_map(kernel, map), table->keys, table->values, table->count);
}

static int fill_generation(struct kernel *kernel, const struct kernel_sandbox *sandbox,
			   const struct image *image, bool with_files, struct failure *failure)
{
	uint32_t generation = kernel->pins->instance->last_generation;
	AUTO(net_tables_clear) struct net_tables tables = { 0 };
	int err = net_tables_build(image, generation, &tables);

	err = err ?: write_table(kernel, MAP_GRANTS, &tables.grants);
	err = err ?: write_table(kernel, MAP_BINARIES, &tables.binaries);
	err = err ?: write_table(kernel, MAP_PREFIXES, &tables.prefixes);
	err = err ?: write_table(kernel, MAP_AUTOMATA, &tables.binary_pages);
	if (!err && with_files)
		err = write_table(kernel, MAP_AUTOMATA, &tables.exec_pages);
	err = err ?: pool_classify(&sandbox->names, image, generation);
	if (err == -E2BIG)
		return fail(
			failure, err,
			"the kernel's tables have no room for this policy's %u combinations of host, port and binary; list fewer, or unload other sandboxes",
			image->grant_count);
	if (err)
		return fail(failure, err, "cannot write the network rules to the kernel: %m");
	return with_files ? lsm_fill(kernel->lsm, generation, image, failure) : 0;
}

int kernel_publish(struct kernel *kernel, uint32_t id, struct image *image, bool with_files,
		   struct failure *failure)
{
	struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);
	struct osbpf_instance *instance = kernel->pins->instance;
	AUTO(image_unref) struct image *previous = NULL;
	int err;

	if (!sandbox)
		return fail(failure, ENOENT, "the kernel has no sandbox %u", id);
	if (with_files && !kernel->lsm)
		return fail(failure, EOPNOTSUPP, "%s", kernel->lsm_absence.text);
	if (instance->last_generation == UINT32_MAX)
		return fail(failure, EOVERFLOW, "no generation is left; run `osbpf shutdown`");

	instance->last_generation++;
	err = fill_generation(kernel, sandbox, image, with_files, failure);
	if (err == -E2BIG) {
		sweeper_run(kernel->sweeper);
		err = fill_generation(kernel, sandbox, image, with_files, failure);
	}
	if (!err)
		__atomic_store_n(&sandbox->row->generation, instance->last_generation,
				 __ATOMIC_SEQ_CST);
	sweeper_settle(kernel->sweeper);
	if (err)
		return err;

	previous = MOVE_LEAVING(sandbox->image, image_ref(image));
	pool_requeue(&sandbox->names, image);
	if (sandbox->was_bound)
		revoke_connections(kernel, sandbox, previous);
	return 0;
}

void kernel_quarantine(struct kernel *kernel, uint32_t id, enum osbpf_quarantine quarantined)
{
	struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);

	if (sandbox)
		__atomic_store_n(&sandbox->row->quarantined, quarantined, __ATOMIC_SEQ_CST);
}

/* The maps of names are shared, so the room comes from whichever sandbox holds most. */
static bool evict_from_largest_pool(struct kernel *kernel, bool allowed)
{
	struct kernel_sandbox *largest = NULL;
	uint32_t most = 0;

	for (size_t i = 0; i < OSBPF_SANDBOXES_MAX; i++) {
		struct kernel_sandbox *sandbox = kernel->sandboxes[i];

		if (sandbox && sandbox->names.queues[allowed].count > most) {
			largest = sandbox;
			most = sandbox->names.queues[allowed].count;
		}
	}
	return largest && pool_evict_oldest(&largest->names, largest->row->generation, allowed);
}

int kernel_name_address(struct kernel *kernel, uint32_t id, const char *name,
			const struct osbpf_address *targets, size_t target_count,
			__be32 *ret_address)
{
	struct kernel_sandbox *sandbox = kernel_find_sandbox(kernel, id);
	struct osbpf_name row = { .target_count = MIN(target_count, OSBPF_NAME_TARGETS_MAX) };
	size_t length = strlen(name);
	int err;

	if (!sandbox || !sandbox->image)
		return -ENOENT;
	if (length == 0 || length >= sizeof(row.name))
		return -EINVAL;
	memcpy(row.name, name, length + 1);
	for (uint32_t i = 0; i < row.target_count; i++)
		row.targets[i] = targets[i];
	do
		err = pool_address(&sandbox->names, sandbox->image, sandbox->row->generation, &row,
				   ret_address);
	while (err == -E2BIG && (evict_from_largest_pool(kernel, false) ||
				 (image_hosts_of_name(sandbox->image, name).count > 0 &&
				  evict_from_largest_pool(kernel, true))));
	return err;
}

int kernel_events_fd(const struct kernel *kernel)
{
	return kernel_map(kernel, MAP_EVENTS);
}

int kernel_scripts_fd(const struct kernel *kernel)
{
	return kernel_map(kernel, MAP_SCRIPTS);
}

int kernel_open_flow_maps(const struct kernel *kernel, struct flow_maps *ret_maps)
{
	AUTO(close) int flows = pins_open_map(kernel->pins, MAP_FLOWS, 0);
	AUTO(close) int queries = pins_open_map(kernel->pins, MAP_QUERIES, BPF_F_RDONLY);
	AUTO(close) int processes = pins_open_map(kernel->pins, MAP_PROCESSES, BPF_F_RDONLY);
	int err = MIN(flows, MIN(queries, processes));

	if (err < 0)
		return err;
	*ret_maps = (struct flow_maps){ MOVE_FD(flows), MOVE_FD(queries), MOVE_FD(processes) };
	return 0;
}

int kernel_open_sandboxes(const struct kernel *kernel)
{
	return pins_open_map(kernel->pins, MAP_SANDBOXES, 0);
}
