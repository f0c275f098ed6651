// SPDX-License-Identifier: Apache-2.0
/*
 * A connection's first bytes are taken for one protocol however they are cut up, and a ClientHello
 * gives the server name that a naive reader finds. The input is the size of each piece, then bytes.
 */
#include "controller/proxy/sniff.h"
#include "controller/proxy/tls.h"
#include "selftests/fuzz/fuzz.h"

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	struct failure failure;

	require(tls_init(&failure) == 0);
	return 0;
}

static struct input take_vector(struct input *input, size_t length_size)
{
	return input_take(input, input_number(input, length_size));
}

static struct input find_extensions(struct input records, struct buffer *handshake)
{
	struct input message;

	while (records.size) {
		bool is_handshake = input_byte(&records) == SSL3_RT_HANDSHAKE;
		struct input record;

		input_number(&records, 2); /* The version. */
		record = take_vector(&records, 2);
		if (is_handshake)
			buffer_append(handshake, record.data, record.size);
	}
	message = INPUT(handshake->data, handshake->length);
	/* OpenSSL passes over the empty messages that only a server should send. */
	while (message.size && *message.data == SSL3_MT_HELLO_REQUEST)
		input_take(&message, SSL3_HM_HEADER_LENGTH);
	require(input_byte(&message) == SSL3_MT_CLIENT_HELLO);
	message = take_vector(&message, 3);
	input_take(&message, 2 + SSL3_RANDOM_SIZE);
	take_vector(&message, 1); /* The session, the ciphers and the compression methods. */
	take_vector(&message, 2);
	take_vector(&message, 1);
	return take_vector(&message, 2);
}

static void check_name(struct input records, const struct client_hello *hello)
{
	AUTO(buffer_clear) struct buffer handshake = {};
	bool has_name = false;

	for (struct input extensions = find_extensions(records, &handshake); extensions.size;) {
		bool is_name = input_number(&extensions, 2) == TLSEXT_TYPE_server_name;
		struct input extension = take_vector(&extensions, 2),
			     names = take_vector(&extension, 2);

		has_name |= is_name;
		while (is_name && hello->name[0] && names.size) {
			struct input name;

			input_byte(&names);
			name = take_vector(&names, 2);
			name.size -= name.size && name.data[name.size - 1] == '.';
			require(name.size == strlen(hello->name));
			require(strncasecmp(name.data, hello->name, name.size) == 0);
		}
	}
	reached_if(hello->name[0], "name");
	require(has_name == hello->has_name);
}

static enum tls_result read_hello(struct input records, size_t piece_size,
				  struct client_hello *hello)
{
	enum tls_result result = TLS_NEEDS_INPUT;
	size_t charged = 0;
	struct tls *tls = tls_accept(&charged);

	while (records.size && result == TLS_NEEDS_INPUT) {
		struct input piece = input_take(&records, piece_size);

		tls->input = piece.data;
		tls->input_length = piece.size;
		result = tls_read_hello(tls, hello);
		require(result != TLS_NEEDS_INPUT || tls->input_length == 0);
	}
	require(is_printable(tls_failure(tls)));
	tls_free(tls);
	return result;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = INPUT(data, size);
	size_t piece_size = input_byte(&input) ?: 1;
	struct client_hello whole = {}, pieces = {};
	enum tls_result result;
	enum sniff kind;

	if (!input.size)
		return 0;
	kind = sniff(input.data, input.size);
	for (size_t length = piece_size; length < input.size; length += piece_size) {
		enum sniff so_far = sniff(input.data, length);

		require(so_far == kind || so_far < SNIFF_TLS);
	}
	if (kind != SNIFF_TLS)
		return 0;

	result = read_hello(input, SIZE_MAX, &whole);
	require(read_hello(input, piece_size, &pieces) == result);
	if (result == TLS_PROGRESS) {
		require(streq(whole.name, pieces.name) &&
			whole.applications == pieces.applications);
		check_name(input, &whole);
	}
	return 0;
}
