// SPDX-License-Identifier: Apache-2.0
#include "tools/oci_environment.h"

#include "common/file.h"

/*
 * The new envp goes at the far end of the main stack, where the kernel maps 128 KiB more than a
 * program starts with. Half of that is left to the frames that are live.
 */
#define BLOCK_SIZE (64U << 10)
#define BLOCK_POINTERS (BLOCK_SIZE / sizeof(uint64_t))
#define RED_ZONE_SIZE 128
#define PROC_PATH_SIZE sizeof("/proc/2147483647/maps")
/* A list of options, of which the container's own must stay. */
#define EXTENDED_VARIABLE "JAVA_TOOL_OPTIONS"

/* An envp, then the texts of the variables that are new. */
struct block {
	uint64_t address;
	size_t pointer_count;
	uint64_t pointers[BLOCK_POINTERS];
};

static int find_room(const struct held_call *exec, uint64_t *ret_address)
{
	AUTO(free) char *maps = NULL;
	char path[PROC_PATH_SIZE];
	uint64_t start, end;
	char *line;
	int err;

	snprintf(path, sizeof(path), "/proc/%d/maps", exec->tid);
	err = file_read(AT_FDCWD, path, SIZE_MAX, &maps, NULL);
	if (err)
		return err;
	line = strstr(maps, " [stack]\n");
	if (line)
		line = memrchr(maps, '\n', (size_t)(line - maps));
	if (!line)
		return -EFAULT;
	start = strtoull(line + 1, &line, 16);
	end = strtoull(line + 1, NULL, 16);
	/* Go makes the call on a stack of its own. */
	if (exec->stack_pointer >= start && exec->stack_pointer < end)
		end = exec->stack_pointer - RED_ZONE_SIZE;
	if (end < start + BLOCK_SIZE)
		return -E2BIG;
	*ret_address = start;
	return 0;
}

static int block_add(struct block *block, uint64_t pointer)
{
	if (block->pointer_count == BLOCK_POINTERS)
		return -E2BIG;
	block->pointers[block->pointer_count++] = pointer;
	return 0;
}

/* Keeps the entries that `variables` does not replace. */
static int keep_others(FILE *memory, uint64_t list, json_t *variables, struct block *block)
{
	AUTO(free) char *name = NULL;
	size_t capacity = 0;
	int err = 0;

	for (uint64_t pointer; list && !err; list += sizeof(pointer)) {
		const char *ours;
		char *value;

		if (pread(fileno(memory), &pointer, sizeof(pointer), (off_t)list) < 0)
			return -errno;
		if (!pointer)
			break;
		if (fseeko(memory, (off_t)pointer, SEEK_SET) < 0 ||
		    getdelim(&name, &capacity, '\0', memory) < 0)
			return -EFAULT;
		value = name;
		strsep(&value, "=");
		ours = json_get_string(variables, name);
		if (!ours)
			err = block_add(block, pointer);
		else if (value && streq(name, EXTENDED_VARIABLE) &&
			 json_object_set_new(variables, name, json_sprintf("%s %s", value, ours)))
			err = -EILSEQ;
	}
	return err;
}

static int add_variables(json_t *variables, struct block *block)
{
	size_t used = (block->pointer_count + json_object_size(variables) + 1) * sizeof(uint64_t);
	const char *name;
	json_t *value;

	json_object_foreach(variables, name, value) {
		const char *text = json_string_value(value) ?: "";
		size_t size = strlen(name) + strlen(text) + sizeof("=");

		if (used + size > BLOCK_SIZE)
			return -E2BIG;
		snprintf((char *)block->pointers + used, size, "%s=%s", name, text);
		block_add(block, block->address + used);
		used += size;
	}
	return block_add(block, 0);
}

int oci_environment_set(const struct held_call *exec, const json_t *variables)
{
	AUTO(json_decref) json_t *merged = json_deep_copy(variables);
	AUTO(free) struct block *block = calloc(1, sizeof(*block));
	AUTO(fclose) FILE *memory = NULL;
	char path[PROC_PATH_SIZE];
	int err;

	snprintf(path, sizeof(path), "/proc/%d/mem", exec->tid);
	if (!merged || !block || !(memory = fopen(path, "r+e")))
		return -errno;
	err = find_room(exec, &block->address)
		      ?: keep_others(memory, exec->environment, merged, block)
		      ?: add_variables(merged, block);
	if (err)
		return err;
	if (pwrite(fileno(memory), block->pointers, BLOCK_SIZE, (off_t)block->address) !=
	    BLOCK_SIZE)
		return -EFAULT;
	return oci_trace_set_environment(exec, block->address);
}
