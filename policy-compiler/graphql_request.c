/* SPDX-License-Identifier: Apache-2.0 */
/* The JSON around a GraphQL document: requests, batches, persisted queries, WebSocket messages. */
#include "policy-compiler/graphql.h"

#include <sha2.h>

/* The members by which common servers name a stored document. */
#define STORED_ID_KEYS "id", "documentId", "doc_id", "queryId", "operationId"

static const char *const stored_id_keys[] = { STORED_ID_KEYS, NULL };
static const char *const request_keys[] = { "query", "operationName", "extensions", STORED_ID_KEYS,
					    NULL };

bool graphql_key_selects(const char *key)
{
	for (const char *const *name = request_keys; *name; name++)
		if (body_key_folds_to(key, *name))
			return true;
	return false;
}

/* Clients send null or "" for a member that they have no use for. */
static int optional_string(struct body_reader *reader, const json_t *object, const char *key,
			   const char **ret_text)
{
	const json_t *value = json_object_get(object, key);

	if (value && !json_is_null(value) && !json_is_string(value))
		return body_malformed(reader, "\"%s\" must be a string", key);
	*ret_text = json_string_length(value) ? json_string_value(value) : NULL;
	return 0;
}

/* Also checks the spelling of `inner_key` in it. */
static int optional_object(struct body_reader *reader, const json_t *object, const char *key,
			   const char *inner_key, const json_t **ret_object)
{
	const json_t *value = json_object_get(object, key);

	if (value && !json_is_null(value) && !json_is_object(value))
		return body_malformed(reader, "\"%s\" must be an object", key);
	*ret_object = value;
	return body_check_spelling(reader, value, (const char *[]){ inner_key, NULL });
}

static int read_hash(struct body_reader *reader, const json_t *request, const char **ret_hash)
{
	const json_t *extensions = NULL, *persisted = NULL;
	int err = optional_object(reader, request, "extensions", "persistedQuery", &extensions);

	if (!err)
		err = optional_object(reader, extensions, "persistedQuery", "sha256Hash",
				      &persisted);
	return err ?: optional_string(reader, persisted, "sha256Hash", ret_hash);
}

static bool is_hash_of(const char *hash, const char *document)
{
	char digest[SHA256_DIGEST_STRING_LENGTH];

	return streq(hash, SHA256Data((const uint8_t *)document, strlen(document), digest));
}

static void visit_stored(struct body_reader *reader, const char *id)
{
	reader->visit(reader, &(struct operation){
				      .kind = OPERATION_GRAPHQL,
				      .graphql = { .persisted_id = id, .name = "" },
			      });
}

/* Given both a document and an id, a server may run either, so both are judged. */
static int read_one(struct body_reader *reader, const json_t *request)
{
	const char *document = NULL, *name = NULL, *hash = NULL;
	bool has_id;
	int err;

	if (!json_is_object(request))
		return body_malformed(reader, "a GraphQL request must be a JSON object");
	err = body_check_spelling(reader, request, request_keys);
	if (!err)
		err = optional_string(reader, request, "query", &document);
	if (!err)
		err = optional_string(reader, request, "operationName", &name);
	if (!err)
		err = read_hash(reader, request, &hash);
	if (err)
		return err;

	has_id = hash != NULL;
	if (hash && !(document && is_hash_of(hash, document)))
		visit_stored(reader, hash);
	for (const char *const *key = stored_id_keys; *key; key++) {
		const char *id = NULL;

		err = optional_string(reader, request, *key, &id);
		if (err)
			return err;
		if (id)
			visit_stored(reader, id);
		has_id |= id != NULL;
	}

	if (document)
		return graphql_read_document(reader, document, strlen(document), name);
	return has_id ? 0 : body_malformed(reader, "the GraphQL request has no \"query\"");
}

int graphql_read_request(struct body_reader *reader, const json_t *request)
{
	int err = 0;

	if (json_array_size(request) == 0)
		return read_one(reader, request);
	for (size_t i = 0; i < json_array_size(request) && !err; i++)
		err = read_one(reader, json_array_get(request, i));
	return err;
}

int graphql_read_message(struct body_reader *reader, const json_t *message)
{
	static const char *const control_types[] = {
		"connection_init", "connection_terminate", "ping", "pong", "complete", "stop",
	};
	const char *type = json_get_string(message, "type") ?: "";
	int err = body_check_spelling(reader, message, (const char *[]){ "type", "payload", NULL });

	if (err)
		return err;
	if (streq(type, "subscribe") || streq(type, "start"))
		return read_one(reader, json_object_get(message, "payload"));
	for (size_t i = 0; i < ARRAY_SIZE(control_types); i++)
		if (streq(type, control_types[i]))
			return 0;
	return body_malformed(reader, "the message has no \"type\" that a GraphQL client sends");
}
