// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/file_tables.h"

#include "policy-compiler/evaluate.h"

#include <limits.h>

#define EDGES_MAX (UINT16_MAX - OSBPF_ROOT_NODE)
/* Two-choice cuckoo hashing needs a table that is less than half full. */
#define LOAD_PERCENT_MAX 45
#define SLOT_BITS_MAX 20
#define MULTIPLIERS_PER_SIZE 16
#define EVICTIONS_MAX 256
#define FIRST_MULTIPLIER 0x9e3779b97f4a7c15ULL

#define INHERITED_RIGHTS                                                                           \
	(OSBPF_RIGHT_READ | OSBPF_RIGHT_WRITE | OSBPF_RIGHT_CONNECT | OSBPF_RIGHT_IF_PUBLIC |      \
	 OSBPF_RIGHT_IF_OWN_CGROUP)

struct node {
	struct osbpf_file_edge edge; /* the one that leads here */
	uint16_t first_child;
	uint16_t next_sibling;
	uint16_t directory; /* the node of the component before this one */
};

struct trie {
	const struct image *image;
	struct node *nodes;
	uint32_t count;
	unsigned int depth; /* the greatest, in components */
};

/*
 * `run` shows its own directories, and each --mount, at a second place. The rules at the first
 * place do not guard them, unless they name something inside.
 */
static bool shown_elsewhere(const struct image *image, const struct image_file *rule,
			    const char *path)
{
	const char *rule_path = image_text(image, rule->path);

	if (rule->origin == FILE_FROM_PROTECTED)
		return true;
	for (uint32_t i = 0; i < image->mount_count; i++) {
		const char *host = image_text(image, image->mounts[i].host);

		if (path_within(path, host) && !path_within(rule_path, host))
			return true;
	}
	return false;
}

static uint8_t rights_of_rule(const struct image *image, const struct image_file *rule,
			      const char *path)
{
	uint8_t rights = 0;

	if (!rule)
		return 0;
	if (rule->access >= FILE_READ)
		rights |= OSBPF_RIGHT_READ;
	if (rule->access == FILE_WRITE)
		rights |= OSBPF_RIGHT_WRITE;
	else if (!shown_elsewhere(image, rule, path))
		rights |= OSBPF_RIGHT_GUARDED;
	if (rule->flags & FILE_WORLD_READABLE)
		rights |= OSBPF_RIGHT_IF_PUBLIC;
	if (rule->flags & FILE_OWN_CGROUP)
		rights |= OSBPF_RIGHT_IF_OWN_CGROUP;
	return rights;
}

static struct osbpf_rights rights_at(const struct image *image, const char *path)
{
	const struct image_file *rule = evaluate_file_rule(image, path);
	const struct image_file *shared = rule;
	uint8_t connect =
		evaluate_unix_socket(image, path).verdict == POLICY_ALLOW ? OSBPF_RIGHT_CONNECT : 0;

	while (shared && shared->flags & FILE_RUN_ONLY)
		shared = shared->parent == IMAGE_NONE ? NULL : &image->files[shared->parent];
	return (struct osbpf_rights){
		.run = rights_of_rule(image, rule, path) | connect,
		.attached = rights_of_rule(image, shared, path) | connect,
		.rule = rule ? (rule - image->files) |
					(file_is_tainted(rule) ? OSBPF_RULE_HAS_TAINT : 0)
			     : OSBPF_NO_FILE_RULE,
	};
}

/* Returns the node that the piece leads to, made if need be; 0 when the trie is full. */
static uint16_t trie_follow(struct trie *trie, uint16_t from, const char *piece, size_t length)
{
	struct node added = { .edge.from = from, .next_sibling = trie->nodes[from].first_child };

	memcpy(added.edge.name, piece, MIN(length, sizeof(added.edge.name)));
	for (uint16_t i = added.next_sibling; i; i = trie->nodes[i].next_sibling) {
		if (memcmp(trie->nodes[i].edge.name, added.edge.name, sizeof(added.edge.name)) == 0)
			return i;
	}
	if (trie->count > EDGES_MAX)
		return 0;
	trie->nodes[from].edge.to = from;
	trie->nodes[from].first_child = trie->count;
	trie->nodes[trie->count] = added;
	return trie->count++;
}

static int trie_add(struct trie *trie, const char *path, struct failure *failure)
{
	uint16_t node = OSBPF_ROOT_NODE;
	char prefix[PATH_MAX + 1];
	unsigned int depth = 0;

	for (const char *name = path + 1; name[-1] && *name;) {
		size_t length = strcspn(name, "/");
		uint16_t directory = node;

		if (++depth > OSBPF_RULE_DEPTH_MAX)
			return fail(failure, E2BIG, "%s has more than %d components; list a parent",
				    path, OSBPF_RULE_DEPTH_MAX);
		for (size_t done = 0; done <= length && node; done += sizeof(uint64_t))
			node = trie_follow(trie, node, name + done, length - done);
		if (!node)
			return fail(failure, E2BIG, "the file rules' paths are too long in total");
		if (!trie->nodes[node].directory) {
			snprintf(prefix, sizeof(prefix), "%.*s", (int)(name + length - path), path);
			trie->nodes[node].directory = directory;
			trie->nodes[node].edge.rights = rights_at(trie->image, prefix);
		}
		name += length + 1;
	}
	trie->depth = MAX(trie->depth, depth);
	return 0;
}

static void relate_rights(uint8_t *child, uint8_t *parent, bool taints_differ)
{
	if (!(*parent & OSBPF_RIGHT_WRITE))
		*child |= OSBPF_RIGHT_FIXED;
	if (taints_differ || (*child ^ *parent) & INHERITED_RIGHTS || *child & OSBPF_RIGHT_MIXED)
		*parent |= OSBPF_RIGHT_MIXED;
}

/* A child is made after its parent, so going backwards carries OSBPF_RIGHT_MIXED to the top. */
static void trie_relate(struct trie *trie)
{
	for (uint32_t i = trie->count - 1; i > OSBPF_ROOT_NODE; i--) {
		struct node *node = &trie->nodes[i];
		struct osbpf_rights *parent = &trie->nodes[node->directory].edge.rights;
		bool taints_differ;

		if (!node->directory)
			continue;
		taints_differ = node->edge.rights.rule != parent->rule &&
				(node->edge.rights.rule | parent->rule) & OSBPF_RULE_HAS_TAINT;
		relate_rights(&node->edge.rights.run, &parent->run, taints_differ);
		relate_rights(&node->edge.rights.attached, &parent->attached, taints_differ);
	}
}

static int trie_fill(struct trie *trie, struct failure *failure)
{
	const struct image *image = trie->image;
	int err = 0;

	trie->nodes[OSBPF_ROOT_NODE] = (struct node){ .edge.rights = rights_at(image, "/") };
	trie->count = OSBPF_ROOT_NODE + 1;
	for (uint32_t i = 0; !err && i < image->file_count; i++)
		err = trie_add(trie, image_text(image, image->files[i].path), failure);
	for (uint32_t i = 0; !err && i < image->mount_count; i++)
		err = trie_add(trie, image_text(image, image->mounts[i].host), failure);
	for (uint32_t i = 0; !err && i < image->socket_count; i++) {
		const char *path = image_text(image, image->sockets[i].path);

		if (path[0] == '/')
			err = trie_add(trie, path, failure);
	}
	trie_relate(trie);
	return err;
}

static struct osbpf_file_edge *slot_of(struct osbpf_file_page *pages, uint64_t hash)
{
	return &pages[osbpf_edge_page(hash, pages->header.page_mask)].edges[osbpf_edge_slot(hash)];
}

static bool cuckoo_insert(struct osbpf_file_page *pages, struct osbpf_file_edge homeless)
{
	const uint64_t multiplier = pages->header.multiplier;
	struct osbpf_file_edge *taken = NULL;

	for (int i = 0; i < EVICTIONS_MAX && homeless.from; i++) {
		struct osbpf_file_edge *slot, evicted;
		uint64_t piece, hash;

		memcpy(&piece, homeless.name, sizeof(piece));
		hash = osbpf_edge_hash(multiplier, homeless.from, piece);
		slot = slot_of(pages, hash);
		if (slot == taken)
			slot = slot_of(pages, osbpf_edge_rehash(multiplier, hash));
		evicted = *slot;
		*slot = homeless;
		homeless = evicted;
		taken = slot;
	}
	return !homeless.from;
}

static bool place_edges(const struct trie *trie, const struct osbpf_file_header *header,
			struct osbpf_file_page *pages, uint32_t page_count)
{
	memset(pages, 0, page_count * sizeof(*pages));
	pages->header = *header;
	for (uint32_t i = OSBPF_ROOT_NODE + 1; i < trie->count; i++) {
		if (!cuckoo_insert(pages, trie->nodes[i].edge))
			return false;
	}
	return true;
}

static enum osbpf_exec_mode exec_mode_of(const struct image *image)
{
	if (image->settings->exec_allowlist)
		return OSBPF_EXEC_IF_ALLOWED;
	return image->exec_count ? OSBPF_EXEC_UNLESS_DENIED : OSBPF_EXEC_READABLE;
}

int file_tables_build(const struct image *image, struct failure *failure,
		      struct osbpf_file_page **ret_pages, uint32_t *ret_count)
{
	/* Only what is used gets touched. */
	AUTO(free) struct node *nodes = malloc((UINT16_MAX + 1) * sizeof(*nodes));
	struct osbpf_file_header header = { .multiplier = FIRST_MULTIPLIER,
					    .exec_mode = exec_mode_of(image),
					    .has_flow_rules = image->flow_count != 0 };
	struct trie trie = { .image = image, .nodes = nodes };
	int err;

	if (!nodes)
		return fail(failure, ENOMEM, "cannot build the file tables: %m");
	err = trie_fill(&trie, failure);
	if (err)
		return err;
	header.root = nodes[OSBPF_ROOT_NODE].edge.rights;

	for (unsigned int bits = OSBPF_FILE_PAGE_BITS; bits <= SLOT_BITS_MAX; bits++) {
		const uint32_t page_count = 1U << (bits - OSBPF_FILE_PAGE_BITS);
		AUTO(free) struct osbpf_file_page *pages = NULL;

		if (trie.count * 100 > (1U << bits) * LOAD_PERCENT_MAX)
			continue;
		pages = malloc(page_count * sizeof(*pages));
		if (!pages)
			return fail(failure, ENOMEM, "cannot build the file tables: %m");
		header.page_mask = page_count - 1;
		header.is_quick = page_count == 1 && trie.depth <= OSBPF_QUICK_DEPTH_MAX;
		for (int i = 0; i < MULTIPLIERS_PER_SIZE; i++) {
			if (place_edges(&trie, &header, pages, page_count)) {
				*ret_pages = MOVE(pages);
				*ret_count = page_count;
				return 0;
			}
			header.multiplier *= FIRST_MULTIPLIER;
		}
	}
	return fail(failure, E2BIG, "the file rules do not fit the kernel's table");
}
