// SPDX-License-Identifier: Apache-2.0
#include "controller/proposal_review.h"

#include "common/account.h"
#include "controller/audit/rule.h"
#include "controller/core.h"
#include "policy-compiler/compile.h"
#include "policy-compiler/evaluate.h"

#include <fcntl.h>
#include <grp.h>

#define EPHEMERAL_PORT_FIRST 49152

static struct audit_line line;

char *proposal_text(const char *id, const json_t *rule)
{
	AUTO(free) char *key = NULL;
	AUTO(json_decref) json_t *document = NULL;

	if (asprintf(&key, "proposal-%s", id) < 0) {
		key = NULL;
		return NULL;
	}
	document = json_pack("{s:{s:O}}", "network_policies", key, rule);
	return json_dumps(document, 0);
}

static int check_compiled(const struct image *image, struct failure *failure)
{
	if (!image->grant_count)
		return fail(failure, EINVAL, "the rule needs both endpoints and binaries");
	for (uint32_t i = 0; i < image->endpoint_count; i++) {
		/* It would also stop the enforcing of other rules for the paths that it selects. */
		if (image->endpoints[i].audit)
			return fail(failure, EINVAL,
				    "a proposal may not ask for `enforcement: audit`");
		if (image->endpoints[i].reach == REACH_LOOPBACK)
			return fail(failure, EINVAL,
				    "a proposal may not ask for this host's own services");
	}
	return 0;
}

static int check(const json_t *rule, struct failure *failure)
{
	/* No directory, so that no path in the rule is looked up anywhere. */
	AUTO(close) int nowhere = open("/dev/null", O_PATH | O_CLOEXEC);
	const struct policy_context context = { .root_fd = nowhere, .offline = true };
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	AUTO(image_unref) struct image *image = NULL;
	AUTO(free) char *text = json_is_object(rule) ? proposal_text("new", rule) : NULL;
	struct policy_source source = { SOURCE_PROPOSAL, "rule", text,
					.size = text ? strlen(text) : 0 };
	int err;

	if (!text || source.size > PROPOSAL_TEXT_MAX)
		return fail(failure, EINVAL, "a rule is an object of at most %d bytes",
			    PROPOSAL_TEXT_MAX);
	/* So that the reviewer, JSON and YAML all read the same characters. */
	for (const char *at = text; *at; at++)
		if ((unsigned char)*at > '~' || *at == '\\')
			return fail(failure, EINVAL,
				    "a rule is printable ASCII, without backslashes");

	/* An empty value counts as none, so `access: ""` would read as a limit that is not there.
	 */
	if (strstr(text, "\"\""))
		return fail(failure, EINVAL, "a rule has no empty text; leave that key out");

	err = policy_compile(&source, 1, &context, &diagnostics, &image);
	return err ? fail_as_diagnosed(failure, err, &diagnostics) : check_compiled(image, failure);
}

int proposal_check(const json_t *rule, struct failure *failure)
{
	static const struct account nobody = { .uid = ACCOUNT_NOBODY, .gid = ACCOUNT_NOBODY };
	int err;

	account_enter(&nobody);
	err = check(rule, failure);
	account_leave();
	return err;
}

/* The workload wrote the rule, so root's rights go for good. */
static int check_job(void *rule, struct message *result UNUSED, struct failure *failure)
{
	if (setgroups(0, NULL) || setgid(ACCOUNT_NOBODY) || setuid(ACCOUNT_NOBODY))
		return fail(failure, errno, "cannot give up root: %m");
	return check(rule, failure);
}

int proposal_check_apart(const json_t *rule, struct failure *failure)
{
	AUTO(message_clear) struct message result = {};

	return worker_run(&(struct job){ check_job, (void *)rule, -1 }, failure, &result);
}

static const json_t *first_of(const json_t *object, const char *key)
{
	return json_array_get(json_object_get(object, key), 0);
}

static bool request_is_missing(const struct policy_connection *connection, const json_t *allow)
{
	static struct target target;
	const struct policy_request request = { json_get_string(allow, "method"), &target, false };
	const char *path = json_get_string(allow, "path");
	struct decision decision;

	if (target_parse(&target, path, strlen(path)))
		return false;
	decision = evaluate_request(connection, &request);
	return decision.verdict == POLICY_DENY && decision.reason != POLICY_DENY_RULE &&
	       (!decision.endpoint || decision.endpoint->protocol == PROTOCOL_REST);
}

bool proposal_is_needed(const struct image *image, const json_t *rule, struct audit_text ancestors)
{
	const json_t *endpoint = first_of(rule, "endpoints");
	const json_t *allow = json_object_get(first_of(endpoint, "rules"), "allow");
	const char *host = json_get_string(endpoint, "host");
	uint16_t port = (uint16_t)json_get_integer(endpoint, "port");
	struct policy_identity identity = { 0 };
	struct policy_connection connection;
	struct in6_addr address;
	struct decision decision;

	policy_identity_add(&identity, image, json_get_string(first_of(rule, "binaries"), "path"),
			    PATH_REAL);
	for (size_t at = 0; at < ancestors.size; at += strlen(ancestors.data + at) + 1)
		policy_identity_add(&identity, image, ancestors.data + at, PATH_REAL);
	decision =
		address_parse(host, &address)
			? evaluate_connect(image, &identity, host, port, &connection)
			: evaluate_connect_address(image, &identity, &address, port, &connection);
	return decision.verdict == POLICY_DENY || (allow && request_is_missing(&connection, allow));
}

static void warn(json_t *out, const char *subject, const char *words)
{
	line.size = 0;
	line_add_word(&line, audit_string(subject));
	line_add(&line, words);
	json_append(out, "warnings", json_string(line_string(&line)));
}

static bool has_credential(const struct image *image, const char *host)
{
	char name[HOST_NAME_LENGTH_MAX + 1];
	bool is_exact = host_name_normalise(host, strlen(host), name) == 0;
	struct span hosts = is_exact ? image_hosts_of_name(image, name) : (struct span){ 0 };

	for (uint32_t i = 0; i < image->endpoint_count; i++) {
		if (!image->endpoints[i].provider)
			continue;
		if (!is_exact)
			return true;
		SPAN_FOREACH(id, image->words, hosts)
			if (image_words_have(image, image->endpoints[i].hosts, *id))
				return true;
	}
	return false;
}

bool proposal_may_carry_credential(const struct image *image, const json_t *rule)
{
	const json_t *endpoint;
	size_t i;

	json_array_foreach(json_object_get(rule, "endpoints"), i, endpoint)
		if (has_credential(image, json_get_string(endpoint, "host") ?: "*"))
			return true;
	return false;
}

static void warn_of_port(json_t *out, const json_t *number)
{
	static const uint16_t databases[] = {
		1433, 1521, 2379, 3306, 5432, 6379, 9200, 11211, 27017
	};
	json_int_t port = json_is_string(number) ? strtoll(json_string_value(number), NULL, 10)
						 : json_integer_value(number);
	char text[sizeof("65535")];

	snprintf(text, sizeof(text), "%u", (uint16_t)port);
	if (port >= EPHEMERAL_PORT_FIRST)
		warn(out, text, " is not the port of any usual service");
	for (size_t i = 0; i < ARRAY_SIZE(databases); i++)
		if (port == databases[i])
			warn(out, text, " is a database's port");
}

static void warn_of_endpoint(const struct image *image, const json_t *endpoint, json_t *out)
{
	const char *host = json_get_string(endpoint, "host") ?: "*";
	struct in6_addr address;
	const json_t *port;
	size_t i;

	if (strchr(host, '*'))
		warn(out, host, " matches many hosts");
	if (json_object_get(endpoint, "allowed_ips") ||
	    (!address_parse(host, &address) && address_classify(&address) != ADDRESS_PUBLIC))
		warn(out, host, " may reach addresses that are not public");
	if (has_credential(image, host))
		warn(out, host, " may be sent a credential of this sandbox");
	warn_of_port(out, json_object_get(endpoint, "port"));
	json_array_foreach(json_object_get(endpoint, "ports"), i, port)
		warn_of_port(out, port);
}

/* Every key that is not put into words is shown as it is, so nothing is left out. */
static json_t *describe_endpoint(const json_t *endpoint, const json_t *binaries)
{
	AUTO(json_decref) json_t *rest = json_deep_copy(endpoint);
	const json_t *binary;
	size_t i;

	line.size = 0;
	json_array_foreach(binaries, i, binary) {
		line_add(&line, i ? ", " : "");
		line_add_yaml(&line, json_object_get(binary, "path") ?: binary);
	}
	line_add(&line, " -> ");
	line_add_word(&line, audit_string(json_get_string(endpoint, "host") ?: "*"));
	json_object_del(rest, "host");
	if (json_object_get(endpoint, "port")) {
		line_add(&line, ":");
		line_add_yaml(&line, json_object_get(endpoint, "port"));
		json_object_del(rest, "port");
	}
	if (!json_object_get(endpoint, "rules") && !json_object_get(endpoint, "access"))
		line_add(&line, ", any request");
	if (json_object_size(rest)) {
		line_add(&line, " ");
		line_add_yaml(&line, rest);
	}
	return json_string(line_string(&line));
}

void proposal_describe(const struct image *image, const json_t *rule, json_t *out)
{
	const json_t *binaries = json_object_get(rule, "binaries"), *item;
	size_t i;

	json_object_set_new(out, "warnings", json_array());
	json_array_foreach(json_object_get(rule, "endpoints"), i, item) {
		json_append(out, "access", describe_endpoint(item, binaries));
		warn_of_endpoint(image, item, out);
	}
	json_array_foreach(binaries, i, item) {
		const char *path = json_get_string(item, "path") ?: json_string_value(item);

		if (path && strchr(path, '*'))
			warn(out, path, " matches many programs");
	}
	json_object_set_new(out, "summary",
			    json_sprintf("%s%s", json_string_value(first_of(out, "access")) ?: "",
					 json_array_size(json_object_get(out, "access")) > 1
						 ? ", and more"
						 : ""));
}
