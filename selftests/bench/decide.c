// SPDX-License-Identifier: Apache-2.0
/*
 * Usage: decide POLICY, with lines of "HOST TARGET" as input. Prints the mean nanoseconds that the
 * evaluator takes to allow curl's connection to a host and its GET of the target.
 */
#include "common/file.h"
#include "policy-compiler/compile.h"
#include "policy-compiler/evaluate.h"

#include <err.h>
#include <time.h>

#define CASES_MAX 1000
#define DECISIONS 300000
#define HTTPS_PORT 443
#define POLICY_SIZE_MAX (16 << 20)

static struct {
	char host[64];
	char target[64];
} cases[CASES_MAX];

static struct image *compile(const char *path)
{
	const struct policy_context context = { .root_fd = -1, .offline = true };
	struct policy_source source = { .kind = SOURCE_FILE, .name = path };
	struct diagnostics diagnostics = {};
	AUTO(free) char *text = NULL;
	struct image *image;

	if (file_read(AT_FDCWD, path, POLICY_SIZE_MAX, &text, &source.size))
		errx(EXIT_FAILURE, "cannot read %s", path);
	source.text = text;
	if (policy_compile(&source, 1, &context, &diagnostics, &image))
		errx(EXIT_FAILURE, "%s does not compile", path);
	return image;
}

static bool is_allowed(const struct image *image, const char *host, const char *text)
{
	static struct target target;
	const struct policy_request request = { .method = "GET", .target = &target };
	struct policy_identity identity = {};
	struct policy_connection connection;

	policy_identity_add(&identity, image, "/usr/bin/curl", PATH_REAL);
	return evaluate_connect(image, &identity, host, HTTPS_PORT, &connection).verdict ==
		       POLICY_ALLOW &&
	       target_parse(&target, text, strlen(text)) == 0 &&
	       evaluate_request(&connection, &request).verdict == POLICY_ALLOW;
}

int main(int argc, char **argv)
{
	const struct image *image;
	size_t count = 0;
	clock_t start;

	while (count < CASES_MAX && scanf("%63s %63s", cases[count].host, cases[count].target) == 2)
		count++;
	if (argc != 2 || count == 0)
		errx(EXIT_FAILURE, "usage: decide POLICY <CASES");
	image = compile(argv[1]);

	start = clock();
	for (size_t i = 0; i < DECISIONS; i++)
		if (!is_allowed(image, cases[i % count].host, cases[i % count].target))
			errx(EXIT_FAILURE, "case %zu is refused", i % count);
	printf("%f\n", (double)(clock() - start) / CLOCKS_PER_SEC * 1e9 / DECISIONS);
	return 0;
}
