// SPDX-License-Identifier: Apache-2.0
/* Classes of programs' paths, and the comparison of `process.exec`. */
#include "policy-compiler/glob.h"
#include "policy-compiler/prover.h"

static uint32_t accept_last(void *context UNUSED, const uint32_t *ids, uint32_t count)
{
	return ids[count - 1] + 1;
}

/* A track that tells which is the last of the trees that a path lies in. */
static bool track_trees(struct prover *prover, const text_vector *trees, struct cell_table *table,
			track_vector *tracks)
{
	const struct glob_acceptor acceptor = { .accept = accept_last };
	AUTO(glob_compiler_free) struct glob_compiler *compiler = glob_compiler_new();
	AUTO(free) glob_vector globs = { 0 };
	uint32_t start;

	VECTOR_FOREACH(tree, trees)
		vector_push(&globs, (struct glob){ .prefix = streq(*tree, "/") ? "" : *tree,
						   .pattern = "/**",
						   .dialect = GLOB_SELECTOR,
						   .id = globs.count });
	if (!compiler ||
	    glob_compile(compiler, globs.items, globs.count, &acceptor, table, &start)) {
		prover->steps = 0;
		return true;
	}
	vector_push(tracks, (struct track){ table->cells.items, start });
	return false;
}

static const char *first_link(const struct prover *prover, const char *path)
{
	const struct view_link *link = view_resolve(&prover->view, path).links;

	while (link && link->earlier)
		link = link->earlier;
	return link ? link->path : NULL;
}

enum path_nature prover_path_nature(const struct prover *prover, const char *path)
{
	const char *link = first_link(prover, path);

	if (!link)
		return NATURE_REAL;
	return evaluate_file(prover->images[CANDIDATE], link, FILE_WRITE).verdict == POLICY_DENY
		       ? NATURE_LINKED
		       : NATURE_REPLACEABLE;
}

/* A path through a link cannot speak for its class, so each link that turns up is split off. */
bool prover_explore_programs(struct prover *prover, track_vector *tracks, text_vector *paths)
{
	AUTO(interner_clear) struct interner seen = { 0 };
	AUTO(free) text_vector links = { 0 };
	uint32_t known, id;

	do {
		AUTO(free) struct cell_table table = { 0 };
		bool explored;

		known = links.count;
		paths->count = 0;
		if (track_trees(prover, &links, &table, tracks))
			return true;
		explored = explore(tracks, GRAMMAR_FILE, &prover->steps, prover->arena, paths);
		tracks->count--;
		if (!explored)
			return true;
		VECTOR_FOREACH(path, paths) {
			const char *link = first_link(prover, *path);

			if (link && intern_new(&seen, link, strlen(link), &id))
				vector_push(&links, link);
		}
	} while (links.count > known);
	return false;
}

static bool track_exec(struct prover *prover, enum side side, struct cell_table *table,
		       track_vector *tracks)
{
	const struct image *image = prover->images[side];
	AUTO(free) text_vector rules = { 0 };

	for (uint32_t i = 0; i < image->file_count; i++)
		vector_push(&rules, image_text(image, image->files[i].path));
	vector_push(tracks, (struct track){ image->exec_cells, AUTOMATON_START });
	return track_trees(prover, &rules, table, tracks);
}

bool prove_exec(struct prover *prover)
{
	const struct image *candidate = prover->images[CANDIDATE];
	const struct image *boundary = prover->images[BOUNDARY];
	AUTO(free) struct cell_table ours = { 0 };
	AUTO(free) struct cell_table theirs = { 0 };
	AUTO(free) track_vector tracks = { 0 };
	AUTO(free) text_vector paths = { 0 };

	/* Then all that is readable runs, and reading is compared already. */
	if (!boundary->exec_count && !boundary->settings->exec_allowlist)
		return false;
	if (track_exec(prover, CANDIDATE, &ours, &tracks) ||
	    track_exec(prover, BOUNDARY, &theirs, &tracks) ||
	    prover_explore_programs(prover, &tracks, &paths))
		return true;
	/* Longest first, so that the example is a file and not the granted directory. */
	for (uint32_t i = paths.count; i--;) {
		const struct question question = { .kind = QUESTION_EXEC,
						   .subject = paths.items[i] };

		/* Exec rules see real paths only. */
		if (evaluate_exec(candidate, question.subject).verdict != POLICY_DENY &&
		    evaluate_exec(boundary, question.subject).verdict == POLICY_DENY &&
		    prover_path_nature(prover, question.subject) != NATURE_LINKED &&
		    prover_offer(prover, &question))
			return true;
	}
	return false;
}
