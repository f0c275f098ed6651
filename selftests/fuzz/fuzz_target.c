// SPDX-License-Identifier: Apache-2.0
/*
 * Request targets, authorities and address ranges have one form, which parses to itself. A path
 * that the rules allow is still allowed as a lenient server would read it.
 */
#include "controller/proxy/authority.h"
#include "selftests/fuzz/fuzz.h"

static struct policy_connection connection;

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	connection = connect_under("rules: [{allow: {method: GET, path: '/open/**'}}], "
				   "deny_rules: [{path: '/open/key'}, {query: {do: 'drop*'}}]");
	return 0;
}

static void check_allowed(const struct target *target)
{
	AUTO(buffer_clear) struct buffer path = {}, key = {}, value = {};
	AUTO(free) char *query = must(strndup(target->query ?: "", target->query_length));

	append_percent_decoded(&path, target->path, target->path_length, false);
	require(after_prefix(buffer_text(&path), "/open/") && !strstr(path.data, "/../"));
	require(!streq(path.data, "/open/key") && !streq(path.data, "/open/key/"));
	for (const char *cursor = query; query_next(&cursor, &key, &value);)
		require(!streq(buffer_text(&key), "do") || key.length != strlen("do") ||
			!after_prefix(buffer_text(&value), "drop"));
}

static void check_target(struct input input)
{
	static struct target target, again;

	if (target_parse(&target, input.data, input.size)) {
		require(target.refusal);
		return;
	}
	require(target.path[0] == '/' && strlen(target.path) == target.path_length);
	require(!strpbrk(target.path, ";?#\\ ") && !strstr(target.path, "//"));
	require(!strstr(target.path, "/./") && !strstr(target.path, "/../"));
	require(target.has_encoded_slash || !strstr(target.path, "%2F"));
	if (target.path_length <= TARGET_PATH_MAX) {
		require(target_parse(&again, target.path, target.path_length) == 0);
		require(streq(again.path, target.path));
	}
	if (evaluate_request(&connection, &(struct policy_request){ "GET", &target, false })
		    .verdict == POLICY_ALLOW)
		check_allowed(&target);
}

static void check_authority(struct input input)
{
	struct authority authority, again;
	char text[AUTHORITY_TEXT_SIZE];

	if (authority_parse(input.data, input.size, &authority))
		return;
	require(!memchr(input.data, '\0', input.size));
	authority_format(authority.host, authority.port, 0, text);
	require(authority_parse(text, strlen(text), &again) == 0);
	require(streq(again.host, authority.host) && again.port == authority.port);
}

static void check_range(struct input input)
{
	AUTO(free) char *line = input_string(&input, "\n");
	struct address_range range, again;
	char text[ADDRESS_TEXT_MAX];

	if (address_range_parse(line, &range))
		return;
	require(address_range_contains(&range, &range.first));
	require(address_range_parse(address_range_format(&range, text), &again) == 0);
	require(address_range_compare(&range, &again) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	check_target(INPUT(data, size));
	check_authority(INPUT(data, size));
	check_range(INPUT(data, size));
	return 0;
}
