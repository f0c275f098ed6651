// SPDX-License-Identifier: Apache-2.0
/* `slurm`. It runs after the stages whose sections it cannot stand beside. */
#include "common/slurm.h"
#include "policy-compiler/builder.h"

#define DEFAULT_NODES 1
#define DEFAULT_MINUTES 60
#define PARTITIONS_MAX 256
#define MUNGE_DIRECTORY "/run/munge"

static void read_partition(struct builder *builder, const struct node *node)
{
	const char *name = "";

	if (node_read_text(node, builder->diagnostics, &name))
		return;
	if (!*name || name[strspn(name, SLURM_NAME_CHARACTERS)])
		(void)reject(builder, node,
			     "\"%.80s\" is no partition's name; list each by itself, with no glob",
			     name);
	else
		vector_push(&builder->words, builder_text(builder, name));
}

static void read_section(struct builder *builder, const struct node *section,
			 struct image_slurm *slurm)
{
	const struct node *partitions = node_get(section, "partitions");
	const struct node *time = node_get(section, "max_time");
	int64_t nodes = slurm->nodes_max;

	if (node_expect_map(section, WORDS("partitions", "max_nodes", "max_time"),
			    builder->diagnostics))
		return;
	if (!node_expect_list(partitions, builder->diagnostics))
		NODE_FOREACH(node, partitions)
			read_partition(builder, node);
	node_read_integer(node_get(section, "max_nodes"), 1, SLURM_NODES_MAX, builder->diagnostics,
			  &nodes);
	slurm->nodes_max = (uint32_t)nodes;
	if (time &&
	    (time->kind != NODE_SCALAR || slurm_parse_time(time->text, &slurm->minutes_max)))
		(void)reject(builder, time,
			     "`max_time` needs a time as Slurm writes it, such as 90, \"4:00:00\" "
			     "or \"2-00:00:00\"");
}

static void check_company(struct builder *builder, const struct node *section)
{
	/* A job is a sandbox of its own, on another host: no mark would reach it or come back. */
	if (builder->flows.count)
		(void)reject(builder, section->key,
			     "a job would escape the marks of `flow_rules`; drop one of the two");
	VECTOR_FOREACH(socket, &builder->sockets) {
		const char *path = builder_string(builder, socket->path);

		if (path_within(MUNGE_DIRECTORY, path) || path_within(path, MUNGE_DIRECTORY))
			(void)diagnose(builder->diagnostics, builder_position(builder, socket->at),
				       "%s reaches munge, whose credentials start unconfined jobs; "
				       "with `slurm`, the sandbox does not need it",
				       path);
	}
}

void compile_slurm(struct builder *builder)
{
	struct image_slurm slurm = { .nodes_max = DEFAULT_NODES, .minutes_max = DEFAULT_MINUTES };
	size_t errors = builder->diagnostics->totals[SEVERITY_ERROR];
	uint32_t first = builder->words.count;
	const struct node *last = NULL;

	VECTOR_FOREACH(section, &builder->sections[SECTION_SLURM])
		read_section(builder, last = *section, &slurm);
	if (!last || errors != builder->diagnostics->totals[SEVERITY_ERROR])
		return;
	slurm.partitions = SPAN_SINCE(&builder->words, first);
	if (!slurm.partitions.count || slurm.partitions.count > PARTITIONS_MAX)
		(void)reject(builder, last->key, "`slurm` needs `partitions`, with 1 to %d names",
			     PARTITIONS_MAX);
	check_company(builder, last);
	builder->settings.items->slurm = slurm;
}
