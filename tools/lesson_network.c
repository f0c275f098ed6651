// SPDX-License-Identifier: Apache-2.0
/* Traffic is held as program -> "host port" -> method -> path. Each program gets one rule. */
#include "tools/lesson.h"

#include "controller/audit/rule.h"

#include <ctype.h>

/* With more paths than this, a method is allowed below the directory that they share. */
#define PATHS_LISTED_MAX 3
#define RULE_KEY_MAX 48

void lesson_add_traffic(struct lesson *lesson, const struct audit_event *event)
{
	json_t *program = lesson_branch(lesson_branch(lesson->seen, "network"), event->binary.data);
	char destination[AUDIT_TEXT_MAX + sizeof(" 65535")];
	json_t *methods;

	snprintf(destination, sizeof(destination), "%s %u", event->target.data, event->port);
	methods = lesson_branch(program, destination);
	if (event->kind == AUDIT_KIND_REQUEST && rule_is_literal(event->operation))
		json_object_set_new(lesson_branch(methods, event->operation.data), event->path.data,
				    json_true());
}

static bool only_reads(const char *method)
{
	return streq(method, "GET") || streq(method, "HEAD") || streq(method, "OPTIONS");
}

static void allow(json_t *endpoint, const char *method, json_t *path)
{
	json_append(endpoint, "rules",
		    json_pack("{s:{s:s, s:o}}", "allow", "method", method, "path", path));
}

static void allow_paths(json_t *endpoint, const char *method, json_t *paths)
{
	const char *first = json_object_iter_key(json_object_iter(paths)), *path;
	bool listed = json_object_size(paths) <= PATHS_LISTED_MAX;
	size_t shared = strcspn(first, "*");
	const json_t *unused;

	json_object_foreach(paths, path, unused) {
		listed &= rule_is_literal(audit_string(path));
		while (shared && (strncmp(first, path, shared) != 0 || first[shared - 1] != '/'))
			shared--;
	}
	if (!listed) {
		allow(endpoint, method, json_sprintf("%.*s**", (int)shared, first));
		return;
	}
	json_object_foreach(paths, path, unused)
		allow(endpoint, method, json_string(path));
}

/* What a command downloads differs from run to run, so reading is not held to its paths. */
static json_t *endpoint_for(const char *destination, json_t *methods)
{
	const char *port = strrchr(destination, ' '), *method, *path;
	json_t *endpoint =
		json_pack("{s:s%, s:I}", "host", destination, (size_t)(port - destination), "port",
			  (json_int_t)strtol(port, NULL, 10));
	json_t *paths, *unused;
	bool writes = false;

	json_object_foreach(methods, method, paths) {
		writes |= !only_reads(method);
		json_object_set_new(endpoint, "protocol", json_string("rest"));
		json_object_foreach(paths, path, unused)
			if (strstr(path, "%2F"))
				json_object_set_new(endpoint, "allow_encoded_slash", json_true());
	}
	json_object_foreach(methods, method, paths) {
		if (!writes)
			json_object_set_new(endpoint, "access", json_string("read-only"));
		else if (only_reads(method))
			allow(endpoint, method, json_string("/**"));
		else
			allow_paths(endpoint, method, paths);
	}
	return endpoint;
}

/* Rules for one host and port must agree on it, so if one program needs it, all get it. */
static void share_encoded_slash(json_t *rules, json_t *needed, bool collect)
{
	json_t *rule, *endpoint;
	const char *key;
	size_t i;

	json_object_foreach(rules, key, rule) {
		json_array_foreach(json_object_get(rule, "endpoints"), i, endpoint) {
			const char *host = json_get_string(endpoint, "host");

			if (collect && json_get_flag(endpoint, "allow_encoded_slash"))
				json_object_set_new(needed, host, json_true());
			if (!collect && json_get_flag(needed, host) &&
			    json_object_get(endpoint, "protocol"))
				json_object_set_new(endpoint, "allow_encoded_slash", json_true());
		}
	}
}

/* Named after the program, with a number if that name is taken. */
static void add_rule(json_t *rules, const char *program, json_t *rule)
{
	char key[RULE_KEY_MAX + sizeof("-4294967295")];
	const char *name = strrchr(program, '/') ?: program;
	size_t length = 0;

	while (*name && !isalpha((unsigned char)*name))
		name++;
	for (name = *name ? name : "program"; *name && length < RULE_KEY_MAX; name++)
		key[length++] = isalnum((unsigned char)*name) ? *name : '-';
	key[length] = '\0';
	for (unsigned int number = 2; json_object_get(rules, key); number++)
		snprintf(key + length, sizeof(key) - length, "-%u", number);
	json_object_set_new(rules, key, rule);
}

json_t *lesson_network(struct lesson *lesson)
{
	AUTO(json_decref) json_t *encoded_slash_hosts = json_object();
	json_t *rules = json_object(), *destinations, *methods;
	const char *program, *destination;

	json_object_foreach(lesson_branch(lesson->seen, "network"), program, destinations) {
		json_t *rule = json_pack("{s:[{s:s}]}", "binaries", "path", program);

		json_object_foreach(destinations, destination, methods)
			json_append(rule, "endpoints", endpoint_for(destination, methods));
		add_rule(rules, program, rule);
	}
	share_encoded_slash(rules, encoded_slash_hosts, true);
	share_encoded_slash(rules, encoded_slash_hosts, false);
	return rules;
}
