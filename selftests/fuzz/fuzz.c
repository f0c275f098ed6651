// SPDX-License-Identifier: Apache-2.0
#include "selftests/fuzz/fuzz.h"

#include "common/inference.h"
#include "common/text.h"
#include "controller/proxy/authority.h"
#include "policy-compiler/compile.h"
#include "policy-compiler/memory.h"
#include "selftests/unit/proxy_fixture.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#define HOST "api.example"

void property_broken(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
	abort();
}

struct input input_take(struct input *input, size_t most)
{
	struct input taken = { input->data, MIN(most, input->size) };

	input->data += taken.size;
	input->size -= taken.size;
	return taken;
}

uint8_t input_byte(struct input *input)
{
	return input->size ? (uint8_t)*input_take(input, 1).data : 0;
}

uint64_t input_number(struct input *input, size_t size)
{
	uint64_t number = 0;

	while (size--)
		number = number << CHAR_BIT | input_byte(input);
	return number;
}

struct input input_until(struct input *input, const char *mark)
{
	const char *found = memmem(input->data, input->size, mark, strlen(mark));
	struct input taken = input_take(input, found ? (size_t)(found - input->data) : SIZE_MAX);

	input_take(input, strlen(mark));
	return taken;
}

char *input_string(struct input *input, const char *mark)
{
	struct input taken = input_until(input, mark);

	return must(strndup(taken.data, taken.size));
}

bool same_bytes(const struct buffer *a, const struct buffer *b)
{
	return a->length == b->length && (!a->length || memcmp(a->data, b->data, a->length) == 0);
}

bool is_printable(const char *text)
{
	AUTO(json_decref) json_t *escaped = text_to_json(text);

	return streq(json_string_value(escaped), text);
}

void isolate_network(void)
{
	AUTO(close) int fd = unshare(CLONE_NEWNET) ? -1 : socket(AF_INET, SOCK_DGRAM, 0);

	require(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){ .ifr_name = "lo", .ifr_flags = IFF_UP }) ==
		0);
}

struct image *compile_endpoints(const char *endpoints, const char *sections)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	AUTO(arena_clear) struct arena arena = {};
	const char *text =
		arena_format(&arena,
			     "network_policies: {r: {binaries: [{path: " PROXY_FIXTURE_BINARY
			     "}, {path: " INFERENCE_BINARY "}], "
			     "endpoints: [%s]}}\n%s",
			     endpoints, sections);
	struct image *image = NULL;

	if (policy_compile(
		    &(struct policy_source){ .name = "fuzz", .text = text, .size = strlen(text) },
		    1, &(struct policy_context){ .root_fd = -1, .offline = true }, &diagnostics,
		    &image))
		diagnostics_print(&diagnostics, stderr);
	require(image);
	return image;
}

struct policy_connection connect_under(const char *fields)
{
	AUTO(arena_clear) struct arena arena = {};
	struct image *image = compile_endpoints(
		arena_format(&arena, "{host: " HOST ", port: %d, %s}", PORT_HTTPS, fields), "");
	struct policy_identity identity = {};
	struct policy_connection connection;

	policy_identity_add(&identity, image, PROXY_FIXTURE_BINARY, PATH_REAL);
	require(evaluate_connect(image, &identity, HOST, PORT_HTTPS, &connection).verdict ==
		POLICY_ALLOW);
	return connection;
}
