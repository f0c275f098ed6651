// SPDX-License-Identifier: Apache-2.0
/* What is legal but probably a mistake, and shows only in the policy as a whole. */
#include "policy-compiler/builder.h"
#include "policy-compiler/evaluate.h"

#include <dlfcn.h>
#include <libpsl.h>

/* Loaded on demand: with what it depends on, it would slow the start of every command. */
#define PSL_LIBRARY "libpsl.so.5"
/* Each allow is held against this many of its endpoint's denies. */
#define SHADOWING_DENIES_MAX 256

static const char *const interpreters[] = {
	"sh",	  "bash", "dash", "zsh",  "ksh",  "fish", "busybox", "python", "pypy",	  "node",
	"nodejs", "deno", "bun",  "perl", "ruby", "php",  "lua",     "java",   "Rscript", "pwsh",
};

DEFINE_AUTO(void *, dlclose)

static bool is_interpreter(const char *pattern)
{
	const char *name = strrchr(pattern, '/') ? strrchr(pattern, '/') + 1 : pattern;

	if (streq(pattern, "/**") || streq(pattern, "**"))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(interpreters); i++) {
		const char *version = after_prefix(name, interpreters[i]);

		if (version && !version[strspn(version, "0123456789.*")])
			return true;
	}
	return false;
}

static void lint_interpreters(struct builder *builder, const struct image *image,
			      const struct image_rule *rule)
{
	const struct image_endpoint *open = NULL;

	SPAN_FOREACH(endpoint, image->endpoints, rule->endpoints)
		if (!open && !endpoint->restricts && endpoint->protocol != PROTOCOL_TCP)
			open = endpoint;
	SPAN_FOREACH(id, image->words, rule->binaries) {
		const char *pattern = image_text(image, image->binaries[*id].pattern);

		if (!open || !is_interpreter(pattern))
			continue;
		builder_remark(
			builder, CAUSE_OPEN_INTERPRETER, builder_position(builder, open->at),
			"%s runs any code, and may send anything to %s; give the endpoint `access: read-only` or `rules`",
			pattern, open->host ? image_text(image, open->host) : "these ranges");
		return;
	}
}

/* The rule under which the workload could put its own program at a matching path, or NULL. */
static const struct image_file *find_writable(struct builder *builder, const struct image *image,
					      const char *pattern)
{
	const char *star = strchr(pattern, '*');
	const char *end =
		star ? memrchr(pattern, '/', (size_t)(star - pattern)) : strchr(pattern, 0);
	const char *literal =
		end && end > pattern ? arena_text(&builder->arena, pattern, (size_t)(end - pattern))
				     : "/";
	const struct image_file *file = evaluate_file_rule(image, literal);

	if (file && file->access == FILE_WRITE)
		return file;
	file = evaluate_file_rule(image, view_resolve(&builder->view, literal).path);
	if (file && file->access == FILE_WRITE)
		return file;
	for (uint32_t i = 0; end != strchr(pattern, 0) && i < image->file_count; i++) {
		file = &image->files[i];
		if (file->access == FILE_WRITE && file->kind != FILE_OTHER &&
		    after_prefix(end ? end + 1 : pattern, "**/") &&
		    !path_within(image_text(image, file->path), "/dev") &&
		    path_within(image_text(image, file->path), literal))
			return file;
	}
	return NULL;
}

static void lint_binary(struct builder *builder, const struct image *image,
			const struct image_binary *binary)
{
	const char *pattern = image_text(image, binary->pattern);
	const struct image_file *file =
		*pattern == '/' || *pattern == '*' ? find_writable(builder, image, pattern) : NULL;

	if (file)
		builder_remark(
			builder, CAUSE_WRITABLE_BINARY, builder_position(builder, binary->at),
			"the sandbox can write in %s, so it can put any program at %s and use that rule",
			image_text(image, file->listed), pattern);
}

static void lint_wildcards(struct builder *builder, const struct image *image)
{
	__typeof__(psl_is_public_suffix) *is_public_suffix = NULL;
	__typeof__(psl_builtin) *builtin = NULL;
	AUTO(dlclose) void *library = NULL;

	for (uint32_t i = 0; i < image->endpoint_count; i++) {
		const char *host = image_text(image, image->endpoints[i].host);
		const char *star = strrchr(host, '*'), *suffix = star ? strchr(star, '.') : NULL;

		if (!star)
			continue;
		if (!library && (library = dlopen(PSL_LIBRARY, RTLD_NOW))) {
			is_public_suffix = dlsym(library, "psl_is_public_suffix");
			builtin = dlsym(library, "psl_builtin");
		}
		if (!is_public_suffix || !builtin) {
			builder_remark(builder, CAUSE_PUBLIC_SUFFIX, (struct position){ 0 },
				       "wildcards were not checked: " PSL_LIBRARY
				       " is not installed");
			return;
		}
		if (!suffix || is_public_suffix(builtin(), suffix + 1))
			builder_remark(
				builder, CAUSE_PUBLIC_SUFFIX,
				builder_position(builder, image->endpoints[i].at),
				"%s spans a public suffix, under which anyone can have a host",
				host);
	}
}

static bool covers_methods(const struct image *image, const struct image_matcher *deny,
			   const struct image_matcher *allow)
{
	return !deny->methods.count ||
	       (deny->methods.count == allow->methods.count &&
		*image_words(image, deny->methods) == *image_words(image, allow->methods));
}

static void lint_allow(struct builder *builder, const struct image *image,
		       const struct image_matcher *allow, const struct image_matcher *denies,
		       const struct image_matcher *end)
{
	const struct image_endpoint *endpoint = &image->endpoints[allow->endpoint];
	const char *path = image_text(image, allow->path);
	struct position at = builder_position(builder, allow->at);
	size_t literal = strcspn(path, "*?[{\\");

	if (endpoint->selector) {
		uint32_t state =
			automaton_run(image->request_cells, endpoint->allows_within, path, literal);

		if (state == AUTOMATON_DEAD ||
		    (!path[literal] && !automaton_accept(&image->request_cells[state])))
			builder_remark(builder, CAUSE_OUTSIDE_SELECTOR, at,
				       "%s never matches: it lies outside the endpoint's path, %s",
				       path, image_text(image, endpoint->selector));
	}
	for (const struct image_matcher *deny = denies; deny < end; deny++) {
		const char *denied = image_text(image, deny->path);
		size_t stem = strcspn(denied, "*?[{\\");

		if (deny->kind == MATCHER_HTTP && !deny->conditions.count &&
		    covers_methods(image, deny, allow) &&
		    (deny->path == allow->path ||
		     (streq(denied + stem, "**") && (!stem || denied[stem - 1] == '/') &&
		      strncmp(path, denied, stem) == 0))) {
			builder_remark(
				builder, CAUSE_SHADOWED, at,
				"this allow never applies: the deny on line %u covers all of it",
				deny->at.line);
			return;
		}
	}
}

static void lint_matchers(struct builder *builder, const struct image *image,
			  const struct image_endpoint *endpoint)
{
	const struct image_matcher *first = &image->matchers[endpoint->matchers.first];
	const struct image_matcher *end = first + endpoint->matchers.count, *denies = first;

	/* Allows come first. */
	while (denies < end && !denies->denies)
		denies++;
	for (const struct image_matcher *allow = first; allow < denies; allow++)
		if (allow->kind == MATCHER_HTTP)
			lint_allow(builder, image, allow, denies,
				   denies + MIN(end - denies, SHADOWING_DENIES_MAX));
}

void lint_image(struct builder *builder, const struct image *image)
{
	for (uint32_t i = 0; i < image->rule_count; i++)
		lint_interpreters(builder, image, &image->rules[i]);
	for (uint32_t i = 0; i < image->binary_count; i++)
		lint_binary(builder, image, &image->binaries[i]);
	for (uint32_t i = 0; i < image->endpoint_count; i++)
		lint_matchers(builder, image, &image->endpoints[i]);
	lint_wildcards(builder, image);
}
