/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/sniff.h"

#include "controller/proxy/limits.h"

#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <openssl/ssl.h>

#define METHOD_LENGTH_MAX 32
#define VERSION_PREFIX " HTTP/1."

/* Some servers skip other records, or overlook the version, before a hello. So those are TLS too.
 */
static enum sniff sniff_record(const unsigned char *data, size_t length)
{
	if (length > 1 && data[1] == SSL3_VERSION_MAJOR)
		return SNIFF_TLS;
	if (length <= SSL3_RT_HEADER_LENGTH)
		return SNIFF_MAYBE_TLS;
	return data[SSL3_RT_HEADER_LENGTH] == SSL3_MT_CLIENT_HELLO ? SNIFF_TLS : SNIFF_OTHER;
}

static enum sniff sniff_request_line(const char *data, size_t length)
{
	const char *line_end = memchr(data, '\n', length);
	size_t method_length = 0;

	while (method_length < MIN(length, METHOD_LENGTH_MAX) &&
	       (isupper((unsigned char)data[method_length]) || data[method_length] == '-'))
		method_length++;
	if (method_length == 0 || (method_length < length && data[method_length] != ' '))
		return SNIFF_OTHER;
	if (!line_end)
		return length < HEAD_SIZE_MAX ? SNIFF_MAYBE_HTTP1 : SNIFF_HTTP1;
	return memmem(data, (size_t)(line_end - data), VERSION_PREFIX, strlen(VERSION_PREFIX))
		       ? SNIFF_HTTP1
		       : SNIFF_OTHER;
}

enum sniff sniff(const char *data, size_t length)
{
	if (*data >= SSL3_RT_CHANGE_CIPHER_SPEC && *data <= SSL3_RT_APPLICATION_DATA)
		return sniff_record((const unsigned char *)data, length);
	if (memcmp(data, NGHTTP2_CLIENT_MAGIC, MIN(length, NGHTTP2_CLIENT_MAGIC_LEN)) == 0)
		return length < NGHTTP2_CLIENT_MAGIC_LEN ? SNIFF_MAYBE_HTTP2 : SNIFF_HTTP2;
	return sniff_request_line(data, length);
}
