// SPDX-License-Identifier: Apache-2.0
/* One endpoint: its protocol and options, and the combinations of them that could not hold. */
#include "policy-compiler/builder.h"
#include "policy-compiler/operation.h"

#define BODY_BYTES_DEFAULT 65536
#define BODY_BYTES_MAX (64 << 20)

#define ONLY(protocol) (1U << PROTOCOL_##protocol)
#define ANY_PROTOCOL UINT32_MAX
#define WITH_REQUESTS (~ONLY(TCP))
#define WITH_GRAPHQL (ONLY(GRAPHQL) | ONLY(WEBSOCKET))

/* Each key, with the protocols under which it means something. */
#define ENDPOINT_FIELDS(FIELD)                                                                     \
	FIELD("host", ANY_PROTOCOL)                                                                \
	FIELD("port", ANY_PROTOCOL)                                                                \
	FIELD("protocol", ANY_PROTOCOL)                                                            \
	FIELD("enforcement", WITH_REQUESTS)                                                        \
	FIELD("access", WITH_REQUESTS & ~(ONLY(MCP) | ONLY(JSON_RPC)))                             \
	FIELD("rules", WITH_REQUESTS)                                                              \
	FIELD("deny_rules", WITH_REQUESTS)                                                         \
	FIELD("ports", ANY_PROTOCOL)                                                               \
	FIELD("path", WITH_REQUESTS)                                                               \
	FIELD("allowed_ips", ANY_PROTOCOL)                                                         \
	FIELD("tls", ANY_PROTOCOL)                                                                 \
	FIELD("allow_encoded_slash", WITH_REQUESTS)                                                \
	FIELD("request_body_credential_rewrite", WITH_REQUESTS)                                    \
	FIELD("websocket_credential_rewrite", WITH_REQUESTS)                                       \
	FIELD("allow_uninspected_credentials", ANY_PROTOCOL)                                       \
	FIELD("allow_plaintext_credentials", WITH_REQUESTS)                                        \
	FIELD("credential_binding", WITH_REQUESTS)                                                 \
	FIELD("credential_signing", WITH_REQUESTS)                                                 \
	FIELD("signing_service", WITH_REQUESTS)                                                    \
	FIELD("signing_region", WITH_REQUESTS)                                                     \
	FIELD("persisted_queries", WITH_GRAPHQL)                                                   \
	FIELD("graphql_persisted_queries", WITH_GRAPHQL)                                           \
	FIELD("graphql_max_body_bytes", WITH_GRAPHQL)                                              \
	FIELD("json_rpc", ONLY(JSON_RPC) | ONLY(MCP))                                              \
	FIELD("mcp", ONLY(MCP))

#define FIELD_KEY(key, protocols) key,
#define FIELD_PROTOCOLS(key, protocols) protocols,
static const char *const field_keys[] = { ENDPOINT_FIELDS(FIELD_KEY) NULL };
static const uint32_t field_protocols[] = { ENDPOINT_FIELDS(FIELD_PROTOCOLS) };

/* Generated policies spell out unset fields as "", [], {} or false. */
static bool says_something(const struct node *node)
{
	if (!node || node->kind != NODE_SCALAR)
		return node && node->count;
	return *node->text && (node->quoted || strcasecmp(node->text, "false") != 0);
}

static int check_fields(struct builder *builder, const struct node *node, enum protocol protocol)
{
	NODE_FOREACH(field, node) {
		size_t index = 0;

		while (!streq(field_keys[index], field->key->text))
			index++;
		if (field_protocols[index] & 1U << protocol || !says_something(field))
			continue;
		if (!node_given(node, "protocol"))
			return reject(builder, field->key,
				      "`%s` needs the `protocol` that it is for", field->key->text);
		return reject(builder, field->key, "`%s` has no meaning with `protocol: %s`",
			      field->key->text, protocol_name(protocol));
	}
	return 0;
}

/* Whether the endpoint says that some requests are not to pass. */
static bool limits_requests(const struct node *node, const struct image_endpoint *endpoint)
{
	const struct node *access = node_given(node, "access"), *path = node_given(node, "path");

	if (access && (!access->text || strcasecmp(access->text, "full") != 0))
		return true;
	/* Beside a provider, a path alone says where the credential goes. */
	if (path && (access || !endpoint->provider) &&
	    !(path->text && (streq(path->text, "**") || streq(path->text, "/**"))))
		return true;
	return (!access && node_get(node, "rules")) || says_something(node_get(node, "rules")) ||
	       says_something(node_get(node, "deny_rules"));
}

static int read_protocol(struct builder *builder, const struct rule_source *rule,
			 const struct node *node, struct image_endpoint *endpoint)
{
	const struct node *tls = node_given(node, "tls");
	struct diagnostics *diagnostics = builder->diagnostics;
	unsigned int protocol = UINT32_MAX, tls_mode = UINT32_MAX, audit = 0;

	/* Published profiles say `none` of a plain HTTP port, which automatic detection finds. */
	if (tls && rule->source->kind == SOURCE_RULE && tls->text && streq(tls->text, "none"))
		tls = NULL;
	if (node_read_word(node_given(node, "protocol"),
			   WORDS("tcp", "rest", "websocket", "graphql", "json-rpc", "mcp", "sql"),
			   diagnostics, &protocol) ||
	    node_read_word(tls, WORDS("skip", "terminate", "passthrough"), diagnostics,
			   &tls_mode) ||
	    node_read_word(node_given(node, "enforcement"), WORDS("enforce", "audit"), diagnostics,
			   &audit))
		return -EINVAL;
	endpoint->protocol = protocol == UINT32_MAX ? PROTOCOL_NONE : PROTOCOL_TCP + protocol;
	endpoint->tls_skip = tls_mode == 0;
	endpoint->audit = audit;
	if (endpoint->protocol == PROTOCOL_NONE && limits_requests(node, endpoint))
		endpoint->protocol = PROTOCOL_REST;
	endpoint->inspected = endpoint->protocol >= PROTOCOL_REST &&
			      endpoint->protocol != PROTOCOL_SQL && !endpoint->tls_skip;
	return check_fields(builder, node, endpoint->protocol);
}

static int read_text_ref(struct builder *builder, const struct node *node, text_ref *ret_text)
{
	const char *text = NULL;

	if (node_read_text(node, builder->diagnostics, &text))
		return -EINVAL;
	if (text)
		*ret_text = builder_text(builder, text);
	return 0;
}

static int read_binding(struct builder *builder, const struct rule_source *rule,
			const struct node *node, struct image_endpoint *endpoint)
{
	const struct node *binding = node_get(node, "credential_binding");

	if (rule->source->kind == SOURCE_RULE && rule->source->provider) {
		if (binding)
			return reject(
				builder, binding->key,
				"a profile's endpoints are bound to its own provider already");
		endpoint->provider = builder_text(builder, rule->source->provider);
		endpoint->binds_any_binary = !says_something(node_get(rule->node, "binaries"));
	}
	if (node_expect_map(binding, WORDS("provider"), builder->diagnostics) ||
	    node_require(binding, "provider", builder->diagnostics))
		return -EINVAL;
	return read_text_ref(builder, node_get(binding, "provider"), &endpoint->provider);
}

static int read_signing(struct builder *builder, const struct node *node,
			struct image_endpoint *endpoint)
{
	const struct node *signing = node_given(node, "credential_signing");
	unsigned int mode = 0;

	if (node_read_word(signing, WORDS("sigv4", "sigv4:body", "sigv4:no_body"),
			   builder->diagnostics, &mode) ||
	    read_text_ref(builder, node_given(node, "signing_service"),
			  &endpoint->signing_service) ||
	    read_text_ref(builder, node_given(node, "signing_region"), &endpoint->signing_region))
		return -EINVAL;
	if (!signing && (endpoint->signing_service || endpoint->signing_region))
		return reject(builder, node,
			      "`signing_service` and `signing_region` need `credential_signing`");
	if (!signing)
		return 0;
	endpoint->signing = SIGNING_SIGV4 + mode;
	if (!endpoint->signing_service)
		return reject(builder, signing, "signing needs `signing_service`, such as s3");
	if (endpoint->body_credential_rewrite)
		return reject(
			builder, signing,
			"signing excludes `request_body_credential_rewrite`; keep one of them");
	return 0;
}

static int read_switches(struct builder *builder, const struct node *node,
			 struct image_endpoint *endpoint)
{
	const struct node *mcp = node_get(node, "mcp");
	const struct {
		const struct node *map;
		const char *key;
		bool *value;
	} switches[] = {
		{ node, "allow_encoded_slash", &endpoint->allow_encoded_slash },
		{ node, "request_body_credential_rewrite", &endpoint->body_credential_rewrite },
		{ node, "websocket_credential_rewrite", &endpoint->websocket_credential_rewrite },
		{ node, "allow_uninspected_credentials", &endpoint->allow_uninspected_credentials },
		{ node, "allow_plaintext_credentials", &endpoint->allow_plaintext_credentials },
		{ mcp, "strict_tool_names", &endpoint->mcp_strict_tool_names },
		{ mcp, "allow_all_known_mcp_methods", &endpoint->mcp_allow_known_methods },
	};

	for (size_t i = 0; i < ARRAY_SIZE(switches); i++)
		if (node_read_bool(node_get(switches[i].map, switches[i].key), builder->diagnostics,
				   switches[i].value))
			return -EINVAL;
	return 0;
}

static int read_revisions(struct builder *builder, const struct node *list,
			  struct image_endpoint *endpoint)
{
	const char *names[MCP_REVISION_COUNT + 1] = { 0 };
	unsigned int revision;

	if (!list)
		return 0;
	if (node_expect_list(list, builder->diagnostics))
		return -EINVAL;
	if (!list->count)
		return reject(builder, list, "`versions` may not be empty");
	for (revision = 0; revision < MCP_REVISION_COUNT; revision++)
		names[revision] = mcp_revision_name(revision);
	endpoint->mcp_revisions = 0;
	NODE_FOREACH(item, list) {
		if (node_read_word(item, names, builder->diagnostics, &revision))
			return -EINVAL;
		endpoint->mcp_revisions |= 1U << revision;
	}
	return 0;
}

static int read_body_options(struct builder *builder, const struct node *node,
			     struct image_endpoint *endpoint)
{
	const struct node *mcp = node_get(node, "mcp"), *json_rpc = node_get(node, "json_rpc");
	const struct node *limits[] = { node_get(node, "graphql_max_body_bytes"),
					node_get(json_rpc, "max_body_bytes"),
					node_get(mcp, "max_body_bytes") };
	int64_t bytes = BODY_BYTES_DEFAULT;

	if (node_expect_map(json_rpc, WORDS("max_body_bytes"), builder->diagnostics) ||
	    node_expect_map(mcp,
			    WORDS("max_body_bytes", "versions", "strict_tool_names",
				  "allow_all_known_mcp_methods"),
			    builder->diagnostics))
		return -EINVAL;
	if (limits[1] && limits[2])
		return reject(builder, limits[1], "`mcp.max_body_bytes` sets this limit already");
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		if (node_read_integer(limits[i], 1, BODY_BYTES_MAX, builder->diagnostics, &bytes))
			return -EINVAL;
	endpoint->max_body_bytes = (uint32_t)bytes;
	return read_revisions(builder, node_get(mcp, "versions"), endpoint);
}

static int read_persisted_query(struct builder *builder, const struct node *node)
{
	struct image_persisted entry = { .id = builder_text(builder, node->key->text) };
	const struct node *fields = node_get(node, "fields");
	struct diagnostics *diagnostics = builder->diagnostics;
	uint32_t first = builder->words.count;

	if (node_expect_map(node, WORDS("operation_type", "operation_name", "fields"),
			    diagnostics) ||
	    node_require(node, "operation_type", diagnostics) ||
	    node_read_word(node_get(node, "operation_type"), WORDS(GRAPHQL_TYPE_NAMES), diagnostics,
			   &entry.type) ||
	    read_text_ref(builder, node_get(node, "operation_name"), &entry.name) ||
	    node_expect_list(fields, diagnostics))
		return -EINVAL;
	if (fields && fields->count > PERSISTED_FIELDS_MAX)
		return reject(builder, fields, "a persisted query may list at most %d fields",
			      PERSISTED_FIELDS_MAX);
	NODE_FOREACH(field, fields) {
		text_ref name = 0;

		if (read_text_ref(builder, field, &name))
			return -EINVAL;
		vector_push(&builder->words, name);
	}
	entry.fields = SPAN_SINCE(&builder->words, first);
	vector_push(&builder->persisted, entry);
	return 0;
}

static int compare_persisted(const void *a, const void *b, void *builder)
{
	return strcmp(builder_string(builder, ((const struct image_persisted *)a)->id),
		      builder_string(builder, ((const struct image_persisted *)b)->id));
}

static int read_persisted(struct builder *builder, const struct node *node,
			  struct image_endpoint *endpoint)
{
	const struct node *registry = node_get(node, "graphql_persisted_queries");
	uint32_t first = builder->persisted.count;
	unsigned int allowed = 0;

	if (node_read_word(node_given(node, "persisted_queries"), WORDS("deny", "allow_registered"),
			   builder->diagnostics, &allowed) ||
	    node_expect_map(registry, NULL, builder->diagnostics))
		return -EINVAL;
	NODE_FOREACH(query, registry)
		if (read_persisted_query(builder, query))
			return -EINVAL;
	endpoint->allow_registered_queries = allowed;
	endpoint->persisted = SPAN_SINCE(&builder->persisted, first);
	if (endpoint->persisted.count)
		qsort_r(&builder->persisted.items[first], endpoint->persisted.count,
			sizeof(struct image_persisted), compare_persisted, builder);
	return 0;
}

/* Where the proxy does not read the traffic, nothing may claim that it does. */
static int check_opaque(struct builder *builder, const struct node *node,
			const struct image_endpoint *endpoint)
{
	const char *why = endpoint->tls_skip		       ? "tls: skip"
			  : endpoint->protocol == PROTOCOL_TCP ? "protocol: tcp"
			  : endpoint->protocol == PROTOCOL_SQL ? "protocol: sql"
							       : NULL;
	const struct image_middleware *middleware;

	if (!why)
		return 0;
	if (endpoint->protocol == PROTOCOL_SQL && node_given(node, "enforcement") &&
	    !endpoint->audit)
		return reject(builder, node_get(node, "enforcement"),
			      "SQL is relayed unread, so it cannot be enforced; write `audit`");
	if (limits_requests(node, endpoint) || endpoint->mcp_allow_known_methods) {
		if (!endpoint->audit)
			return reject(
				builder, node,
				"`%s` hides requests, so these request rules cannot be enforced; remove one or the other",
				why);
		builder_remark(builder, CAUSE_UNCHECKED_RULES, node->at,
			       "`%s` hides requests, so these rules are not even logged", why);
	}
	if (endpoint->signing || endpoint->body_credential_rewrite ||
	    endpoint->websocket_credential_rewrite)
		return reject(builder, node,
			      "`%s` hides requests, so none can be signed or rewritten", why);
	if (endpoint->provider && !endpoint->allow_uninspected_credentials)
		return reject(
			builder, node,
			"`%s` hides requests, so no credential is put in; remove it, or set `allow_uninspected_credentials`",
			why);
	middleware = middleware_covering(builder, endpoint, true);
	if (middleware)
		return reject(
			builder, node,
			"`%s` hides requests from the fail-closed middleware `%s`; add the host to its `exclude`",
			why, builder_string(builder, middleware->name));
	return 0;
}

static int check_proposed(struct builder *builder, const struct node *node,
			  const struct image_endpoint *endpoint)
{
	/* Its word for what an id stands for would be judged in place of the real query. */
	if (endpoint->allow_registered_queries)
		return reject(builder, node, "a proposal may not register persisted queries");
	if (endpoint->protocol == PROTOCOL_TCP || endpoint->protocol == PROTOCOL_SQL ||
	    endpoint->tls_skip || endpoint->provider || endpoint->signing ||
	    endpoint->body_credential_rewrite || endpoint->websocket_credential_rewrite ||
	    endpoint->allow_uninspected_credentials || endpoint->allow_plaintext_credentials)
		return reject(
			builder, node,
			"a proposal may not ask for `tcp`, `sql`, `tls: skip` or credential settings");
	return 0;
}

void compile_endpoint(struct builder *builder, const struct rule_source *rule,
		      const struct node *node)
{
	struct image_endpoint endpoint = {
		.rule = builder->rules.count,
		.mcp_strict_tool_names = true,
		.mcp_revisions = 1U << MCP_2025_11_25,
		.at = builder_location(builder, node->at),
	};

	if (node_expect_map(node, field_keys, builder->diagnostics) ||
	    read_binding(builder, rule, node, &endpoint) ||
	    read_protocol(builder, rule, node, &endpoint) ||
	    compile_destination(builder, rule, node, &endpoint) ||
	    read_body_options(builder, node, &endpoint) ||
	    read_switches(builder, node, &endpoint) || read_signing(builder, node, &endpoint) ||
	    read_persisted(builder, node, &endpoint) || check_opaque(builder, node, &endpoint) ||
	    compile_matchers(builder, node, &endpoint) ||
	    (rule->source->kind == SOURCE_PROPOSAL && check_proposed(builder, node, &endpoint)))
		return;

	endpoint.restricts = endpoint.provider || endpoint.signing ||
			     (endpoint.inspected && (limits_requests(node, &endpoint) ||
						     endpoint.mcp_allow_known_methods));
	if (endpoint.route == ROUTE_DIRECT && endpoint.protocol != PROTOCOL_TCP &&
	    (endpoint.inspected || endpoint.restricts ||
	     middleware_covering(builder, &endpoint, false)))
		endpoint.route = ROUTE_PROXY;
	vector_push(&builder->endpoints, endpoint);
}
