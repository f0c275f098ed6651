/* SPDX-License-Identifier: Apache-2.0 */
#include "policy-compiler/jsonrpc.h"

int jsonrpc_read_message(struct body_reader *reader, const json_t *message, const char **ret_method)
{
	static const char *const keys[] = { "jsonrpc", "id",	"method", "params",
					    "result",  "error", NULL };
	const json_t *method = json_object_get(message, "method");
	int outcomes = !!json_object_get(message, "result") + !!json_object_get(message, "error");
	int err = body_check_spelling(reader, message, keys);

	if (err)
		return err;
	if (!streq(json_get_string(message, "jsonrpc") ?: "", "2.0"))
		return body_malformed(reader,
				      "a message must be an object with \"jsonrpc\": \"2.0\"");
	if (method && json_string_length(method) == 0)
		return body_malformed(reader, "\"method\" must be a name");
	if (outcomes != (method ? 0 : 1))
		return body_malformed(
			reader, "a message must have one of \"method\", \"result\" and \"error\"");
	*ret_method = json_string_value(method);
	return 0;
}

static int read_one(struct body_reader *reader, const json_t *message)
{
	const char *method = NULL;
	int err = jsonrpc_read_message(reader, message, &method);

	if (err)
		return err;
	reader->visit(reader, &(struct operation){
				      .kind = OPERATION_JSON_RPC,
				      .rpc.method = method ?: "",
			      });
	return 0;
}

int jsonrpc_read(struct body_reader *reader, const json_t *body)
{
	int err = 0;

	if (json_array_size(body) == 0)
		return read_one(reader, body);
	for (size_t i = 0; i < json_array_size(body) && !err; i++)
		err = read_one(reader, json_array_get(body, i));
	return err;
}
