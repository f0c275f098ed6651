// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/image_format.h"

#include "policy-compiler/memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

static bool table_fits(const struct image *image, struct span extent, size_t record_size)
{
	return extent.first % IMAGE_ALIGNMENT == 0 &&
	       extent.first + (uint64_t)extent.count * record_size <= image->size;
}

/* Images come from the controller or from this process, so the records are trusted. */
static int find_tables(struct image *image)
{
	const struct image_header *header = image->mapping;

	if (memcmp(header->magic, IMAGE_MAGIC, sizeof(header->magic)) != 0)
		return -EBADMSG;
	image->exact_binary_count = header->exact_binary_count;
#define FIND_TABLE(type, table, record_count)                                                      \
	if (!table_fits(image, header->table, sizeof(type)))                                       \
		return -EBADMSG;                                                                   \
	image->table = (const void *)((const char *)header + header->table.first);                 \
	image->record_count = header->table.count;
	IMAGE_TABLES(FIND_TABLE)
	return 0;
}

int image_map(int fd, struct image **ret_image)
{
	AUTO(image_unref) struct image *image = calloc(1, sizeof(*image));
	struct stat status;
	void *mapping;
	int err;

	if (!image)
		return -ENOMEM;
	*image = (struct image){ .fd = -1, .references = 1 };
	if (fstat(fd, &status))
		return -errno;
	if (status.st_size < (off_t)sizeof(struct image_header))
		return -EBADMSG;
	mapping = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (mapping == MAP_FAILED)
		return -errno;
	image->mapping = mapping;
	image->size = (size_t)status.st_size;
	err = find_tables(image);
	if (err)
		return err;
	*ret_image = MOVE(image);
	return 0;
}

struct image *image_ref(struct image *image)
{
	image->references++;
	return image;
}

void image_unref(struct image *image)
{
	if (!image || --image->references)
		return;
	if (image->mapping)
		munmap(image->mapping, image->size);
	if (image->fd >= 0)
		close(image->fd);
	free(image);
}

const char *image_source_name(const struct image *image, struct location at)
{
	return at.line ? image_text(image, image->sources[at.source].name) : "";
}

static struct span look_up(const struct image *image, const struct automaton_cell *cells,
			   const char *text)
{
	uint32_t state = automaton_run(cells, AUTOMATON_START, text, strlen(text));

	return image->sets[automaton_accept(&cells[state])];
}

/* Listed names have their answers in a hash table, which touches less memory than the automaton. */
struct span image_hosts_of_name(const struct image *image, const char *name)
{
	for (uint32_t i = hash_bytes(name, strlen(name));; i++) {
		uint32_t slot = image->name_slots[i & (image->name_slot_count - 1)];

		if (!slot)
			return look_up(image, image->host_cells, name);
		if (streq(name, image_text(image, image->hosts[slot - 1].pattern)))
			return image->hosts[slot - 1].matches;
	}
}

struct span image_binaries_of_path(const struct image *image, const char *path)
{
	return look_up(image, image->binary_cells, path);
}

/* The longest match is the last range that starts at or before the address, or encloses that. */
struct span image_hosts_of_address(const struct image *image, const struct in6_addr *address)
{
	uint32_t low = 0, high = image->prefix_count;

	while (low < high) {
		uint32_t middle = low + (high - low) / 2;

		if (memcmp(&image->prefixes[middle].range.first, address, sizeof(*address)) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (uint32_t i = low - 1; i != IMAGE_NONE; i = image->prefixes[i].parent)
		if (address_range_contains(&image->prefixes[i].range, address))
			return image->prefixes[i].hosts;
	return (struct span){ 0 };
}

bool image_words_have(const struct image *image, struct span span, uint32_t value)
{
	const uint32_t *words = image_words(image, span);

	while (span.count > 1) {
		uint32_t half = span.count / 2;

		words += words[half] <= value ? half : 0;
		span.count -= half;
	}
	return span.count && *words == value;
}

uint32_t image_grant_hash(uint32_t host, uint16_t port, uint32_t binary)
{
	const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
	uint64_t hash = ((uint64_t)host << 40 ^ (uint64_t)binary << 16 ^ port) * golden_ratio;

	return (uint32_t)((hash ^ hash >> 32) * golden_ratio >> 32);
}

/* A slot holds a grant's index plus one; there is always an empty one. */
const struct image_grant *image_find_grant(const struct image *image, uint32_t host, uint16_t port,
					   uint32_t binary)
{
	for (uint32_t i = image_grant_hash(host, port, binary);; i++) {
		uint32_t slot = image->grant_slots[i & (image->grant_slot_count - 1)];
		const struct image_grant *grant;

		if (!slot)
			return NULL;
		grant = &image->grants[slot - 1];
		if (grant->host == host && grant->port == port && grant->binary == binary)
			return grant;
	}
}

static int path_rank(char byte)
{
	return byte == '/' ? 1 : byte ? (unsigned char)byte + 1 : 0;
}

int image_path_compare(const char *a, const char *b)
{
	for (; *a && *a == *b; a++)
		b++;
	return path_rank(*a) - path_rank(*b);
}

/* The lines are sorted; NULL past the last. */
static const char *fixed_line(const struct image *image, uint32_t index)
{
	struct span lines = image->settings->fixed_lines;

	return index < lines.count ? image_text(image, image_words(image, lines)[index]) : NULL;
}

int image_diff_fixed(const struct image *old, const struct image *new, char **ret_text)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return -ENOMEM;
	for (uint32_t i = 0, j = 0; fixed_line(old, i) || fixed_line(new, j);) {
		const char *before = fixed_line(old, i), *after = fixed_line(new, j);
		int order = !before ? 1 : !after ? -1 : strcmp(before, after);

		if (order)
			fprintf(stream, "%c %s\n", order < 0 ? '-' : '+',
				order < 0 ? before : after);
		i += order <= 0;
		j += order >= 0;
	}
	if (fclose(stream))
		return -ENOMEM;
	if (!size)
		return 0;
	*ret_text = MOVE(text);
	return 1;
}

bool image_same_files(const struct image *a, const struct image *b)
{
	if (a->file_count != b->file_count)
		return false;
	for (uint32_t i = 0; i < a->file_count; i++) {
		const struct image_file *left = &a->files[i], *right = &b->files[i];

		if (left->access != right->access || left->marks != right->marks ||
		    left->write_closed_by != right->write_closed_by ||
		    (left->flags & ~FILE_CREATE) != (right->flags & ~FILE_CREATE) ||
		    !streq(image_text(a, left->path), image_text(b, right->path)))
			return false;
	}
	return true;
}

const char *protocol_name(enum protocol protocol)
{
	static const char *const names[] = {
		[PROTOCOL_NONE] = "",		[PROTOCOL_TCP] = "tcp",
		[PROTOCOL_REST] = "rest",	[PROTOCOL_WEBSOCKET] = "websocket",
		[PROTOCOL_GRAPHQL] = "graphql", [PROTOCOL_JSON_RPC] = "json-rpc",
		[PROTOCOL_MCP] = "mcp",		[PROTOCOL_SQL] = "sql",
	};

	return names[protocol];
}

const char *file_access_name(enum file_access access)
{
	static const char *const names[] = {
		[FILE_DENY] = "deny",
		[FILE_READ] = "read_only",
		[FILE_WRITE] = "read_write",
	};

	return names[access];
}

const char *file_origin_name(enum file_origin origin)
{
	static const char *const names[] = {
		[FILE_FROM_POLICY] = "policy",	     [FILE_FROM_WORKDIR] = "workdir",
		[FILE_FROM_BASELINE] = "baseline",   [FILE_FROM_GPU] = "gpu",
		[FILE_FROM_PROTECTED] = "protected",
	};

	return names[origin];
}
