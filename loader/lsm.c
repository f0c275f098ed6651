// SPDX-License-Identifier: Apache-2.0
#include "loader/lsm.h"

#include "bpf/abi.h"
#include "common/file.h"
#include "loader/lsm_programs.h"
#include "loader/lsm_support.h"
#include "loader/rows.h"
#include "policy-compiler/file_tables.h"
#include "policy-compiler/image.h"

#include <bpf/bpf.h>
#include <limits.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>

#define FDINFO_MAX 65536
#define HOT_PAGES_SIZE (OSBPF_HOT_PAGES * sizeof(struct osbpf_file_page))
#define SHORTCUTS_SIZE (OSBPF_SHORTCUTS * sizeof(uint64_t))

enum table {
	TABLE_FILES,
	TABLE_TAINTS,
	TABLE_ABSTRACT,
	TABLE_SPARED,
	TABLE_PROOF,
	TABLE_HOT_FILES,
	TABLE_SHORTCUTS,
	TABLE_COUNT,
};

static const char *const table_names[TABLE_COUNT] = {
	"osbpf_files", "osbpf_taints",	  "osbpf_abstract",  "osbpf_spared",
	"osbpf_proof", "osbpf_hot_files", "osbpf_shortcuts",
};

struct lsm {
	char *pins;
	int tables[TABLE_COUNT];
	/* Mapped, since a program may read a row while it is written. */
	struct osbpf_file_page *hot_pages;
	uint64_t *shortcuts;
	/* The sweep runs on another thread, and may be what lets the hooks on descriptors go. */
	pthread_mutex_t watch_lock;
	bool nothing_attached;
};

static const char *table_path(char path[PATH_MAX], const struct lsm *lsm, enum table table)
{
	snprintf(path, PATH_MAX, "%s/%s", lsm->pins, table_names[table]);
	return path;
}

static void *table_map(const struct lsm *lsm, enum table table, size_t size)
{
	void *rows = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, lsm->tables[table], 0);

	return rows == MAP_FAILED ? NULL : rows;
}

/* The programs refuse a harmless call that carries a number known only to this instance. */
static int prove(const struct lsm *lsm, struct failure *failure)
{
	const int table = lsm->tables[TABLE_PROOF];
	const uint32_t only = 0;
	uint64_t number;

	if (getrandom(&number, sizeof(number), GRND_INSECURE) != sizeof(number) ||
	    bpf_map_update_elem(table, &only, &number, BPF_ANY))
		return fail(failure, EIO, "cannot test the LSM programs: %s", strerror(errno));
	if (syscall(SYS_fcntl, table, F_GETFD, number) < 0 && errno == EACCES)
		return 0;
	return fail(failure, EOPNOTSUPP,
		    "BPF-LSM programs load but refuse nothing; add bpf to the lsm= boot parameter");
}

static void unpin(const struct lsm *lsm)
{
	char path[PATH_MAX];

	lsm_programs_remove(lsm->pins);
	for (enum table table = 0; table < TABLE_COUNT; table++)
		unlink(table_path(path, lsm, table));
}

int lsm_open(const char *pins, struct failure *failure, struct lsm **ret_lsm)
{
	AUTO(lsm_free) struct lsm *lsm = NULL;
	char path[PATH_MAX], parameter[LSM_LIST_MAX];
	int err;

	if (lsm_boot_lacks_bpf(parameter))
		return fail(failure, EOPNOTSUPP, "BPF-LSM is off; boot with %s", parameter);
	err = lsm_programs_ensure(pins, failure);
	if (err)
		return err;

	lsm = calloc(1, sizeof(*lsm));
	if (!lsm)
		return fail(failure, ENOMEM, "cannot open the LSM programs: %m");
	memset(lsm->tables, -1, sizeof(lsm->tables));
	pthread_mutex_init(&lsm->watch_lock, NULL);
	lsm->pins = strdup(pins);
	if (!lsm->pins)
		return fail(failure, ENOMEM, "cannot open the LSM programs: %m");
	for (enum table table = 0; table < TABLE_COUNT; table++) {
		lsm->tables[table] = bpf_obj_get(table_path(path, lsm, table));
		if (lsm->tables[table] < 0)
			return fail(failure, errno, "cannot open %s: %m", path);
	}

	lsm->hot_pages = table_map(lsm, TABLE_HOT_FILES, HOT_PAGES_SIZE);
	lsm->shortcuts = table_map(lsm, TABLE_SHORTCUTS, SHORTCUTS_SIZE);
	if (!lsm->hot_pages || !lsm->shortcuts)
		return fail(failure, errno, "cannot map the LSM programs' tables: %m");

	err = prove(lsm, failure);
	if (err == -EOPNOTSUPP)
		unpin(lsm);
	if (err)
		return err;
	*ret_lsm = MOVE(lsm);
	return 0;
}

void lsm_free(struct lsm *lsm)
{
	if (!lsm)
		return;
	for (enum table table = 0; table < TABLE_COUNT; table++)
		close_at_scope_end(&lsm->tables[table]);
	if (lsm->hot_pages)
		munmap(lsm->hot_pages, HOT_PAGES_SIZE);
	if (lsm->shortcuts)
		munmap(lsm->shortcuts, SHORTCUTS_SIZE);
	free(lsm->pins);
	free(lsm);
}

static int put_abstract_names(int table, uint32_t generation, const struct image *image)
{
	const uint8_t yes = true;
	int err = 0;

	for (uint32_t i = 0; !err && i < image->socket_count; i++) {
		const char *name = after_prefix(image_text(image, image->sockets[i].path), "@");
		struct osbpf_abstract_key key = { .generation = generation };

		/* No socket can have a longer name. */
		if (!name || strlen(name) >= sizeof(key.name))
			continue;
		memcpy(key.name, name, strlen(name));
		err = bpf_map_update_elem(table, &key, &yes, BPF_ANY);
	}
	return err;
}

static int put_taints(int table, uint32_t generation, const struct image *image)
{
	int err = 0;

	for (uint32_t i = 0; !err && i < image->file_count; i++) {
		const struct image_file *rule = &image->files[i];
		const struct osbpf_taint taint = { rule->marks, rule->write_closed_by };

		if (file_is_tainted(rule))
			err = bpf_map_update_elem(table, &(struct osbpf_file_key){ generation, i },
						  &taint, BPF_ANY);
	}
	return err;
}

static int watch_start(struct lsm *lsm, struct failure *failure)
{
	int err;

	pthread_mutex_lock(&lsm->watch_lock);
	err = lsm_programs_watch(lsm->pins, failure);
	pthread_mutex_unlock(&lsm->watch_lock);
	return err;
}

/* Flow rules need the hooks too: a mark closes descriptors that are already open. */
static void watch_stop_if_idle(struct lsm *lsm)
{
	struct osbpf_file_key key;

	pthread_mutex_lock(&lsm->watch_lock);
	if (__atomic_load_n(&lsm->nothing_attached, __ATOMIC_SEQ_CST) &&
	    bpf_map_get_next_key(lsm->tables[TABLE_TAINTS], NULL, &key) == -ENOENT)
		lsm_programs_rest(lsm->pins);
	pthread_mutex_unlock(&lsm->watch_lock);
}

/* Only the sweep frees a row, once no program can be reading it. */
static void put_hot_page(struct lsm *lsm, uint32_t generation, const struct osbpf_file_page *page)
{
	struct osbpf_file_page *row = &lsm->hot_pages[generation % OSBPF_HOT_PAGES];

	if (__atomic_load_n(&row->header.generation, __ATOMIC_ACQUIRE))
		return;
	*row = *page;
	__atomic_store_n(&row->header.generation, generation, __ATOMIC_RELEASE);
}

int lsm_fill(struct lsm *lsm, uint32_t generation, const struct image *image,
	     struct failure *failure)
{
	AUTO(free) struct osbpf_file_page *pages = NULL;
	uint32_t page_count;
	int err = file_tables_build(image, failure, &pages, &page_count);

	if (err)
		return err;
	for (uint32_t i = 0; !err && i < page_count; i++) {
		const struct osbpf_file_key key = { generation, i };

		err = bpf_map_update_elem(lsm->tables[TABLE_FILES], &key, &pages[i], BPF_ANY);
	}
	err = err ?: put_abstract_names(lsm->tables[TABLE_ABSTRACT], generation, image);
	err = err ?: put_taints(lsm->tables[TABLE_TAINTS], generation, image);
	if (err == -E2BIG)
		return fail(failure, err, "the kernel's file tables are full; unload a sandbox");
	if (err)
		return fail(failure, err, "cannot write the file rules to the kernel: %m");
	put_hot_page(lsm, generation, pages);
	return image->flow_count ? watch_start(lsm, failure) : 0;
}

struct sweep {
	bool (*is_live)(uint32_t generation, void *context);
	void *context;
};

/* Each key starts with its generation. */
static bool is_dead(const void *key, void *context)
{
	const struct sweep *sweep = context;

	return !sweep->is_live(*(const uint32_t *)key, sweep->context);
}

int lsm_sweep(struct lsm *lsm, bool (*is_live)(uint32_t generation, void *context), void *context)
{
	struct sweep sweep = { is_live, context };
	int err;

	for (size_t i = 0; i < OSBPF_HOT_PAGES; i++) {
		uint32_t *holder = &lsm->hot_pages[i].header.generation;
		uint32_t generation = __atomic_load_n(holder, __ATOMIC_ACQUIRE);

		if (generation && !is_live(generation, context))
			__atomic_store_n(holder, 0, __ATOMIC_RELEASE);
	}

	err = rows_visit(lsm->tables[TABLE_FILES], sizeof(struct osbpf_file_key), is_dead, &sweep) ?:
	      rows_visit(lsm->tables[TABLE_TAINTS], sizeof(struct osbpf_file_key), is_dead, &sweep) ?:
	      rows_visit(lsm->tables[TABLE_ABSTRACT], sizeof(struct osbpf_abstract_key), is_dead, &sweep);
	watch_stop_if_idle(lsm);
	return err;
}

static void set_shortcut(struct lsm *lsm, uint64_t cgroup, uint64_t word)
{
	__atomic_store_n(&lsm->shortcuts[cgroup % OSBPF_SHORTCUTS], word, __ATOMIC_SEQ_CST);
}

void lsm_note_binding(struct lsm *lsm, const struct osbpf_binding *binding)
{
	const uint64_t tag = binding->cgroup / OSBPF_SHORTCUTS;
	const uint64_t flags = binding->flags & OSBPF_SHORTCUT_FLAGS_MASK;

	if (lsm && tag <= UINT64_MAX >> OSBPF_SHORTCUT_TAG_SHIFT)
		set_shortcut(lsm, binding->cgroup,
			     tag << OSBPF_SHORTCUT_TAG_SHIFT | flags << OSBPF_SHORTCUT_FLAGS_SHIFT |
				     binding->sandbox);
}

void lsm_forget_binding(struct lsm *lsm, uint64_t cgroup)
{
	if (lsm)
		set_shortcut(lsm, cgroup, 0);
}

int lsm_watch_descriptors(struct lsm *lsm, bool on, struct failure *failure)
{
	__atomic_store_n(&lsm->nothing_attached, !on, __ATOMIC_SEQ_CST);
	if (on)
		return watch_start(lsm, failure);
	watch_stop_if_idle(lsm);
	return 0;
}

int lsm_spare_descriptor(struct lsm *lsm, uint64_t cgroup, int fd, int flags)
{
	const int table = lsm->tables[TABLE_SPARED], mode = flags & O_ACCMODE;
	struct osbpf_spared_key key = { .cgroup = cgroup };
	AUTO(free) char *info = NULL;
	const char *mount, *inode;
	char path[PATH_MAX];
	uint32_t rights = 0;
	int err;

	/* Unlike stat(), this gives the kernel's own numbers on every file system. */
	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
	err = file_read(AT_FDCWD, path, FDINFO_MAX, &info, NULL);
	if (err)
		return err;
	mount = strstr(info, "\nmnt_id:");
	inode = strstr(info, "\nino:");
	if (!mount || !inode)
		return -EBADMSG;
	key.mount = strtoul(strchr(mount, ':') + 1, NULL, 10);
	key.inode = strtoull(strchr(inode, ':') + 1, NULL, 10);

	bpf_map_lookup_elem(table, &key, &rights);
	rights |= (mode == O_WRONLY ? 0 : OSBPF_RIGHT_READ) |
		  (mode == O_RDONLY ? 0 : OSBPF_RIGHT_WRITE);
	return bpf_map_update_elem(table, &key, &rights, BPF_ANY);
}

static bool belongs_to(const void *key, void *cgroup)
{
	return ((const struct osbpf_spared_key *)key)->cgroup == *(const uint64_t *)cgroup;
}

void lsm_forget_descriptors(struct lsm *lsm, uint64_t cgroup)
{
	if (lsm)
		rows_visit(lsm->tables[TABLE_SPARED], sizeof(struct osbpf_spared_key), belongs_to,
			   &cgroup);
}
