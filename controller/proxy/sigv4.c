/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/sigv4.h"

#include "controller/proxy/encoding.h"

#include <ctype.h>
#include <fnmatch.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#define ALGORITHM "AWS4-HMAC-SHA256"
#define TERMINATOR "aws4_request"
#define DATE_LENGTH 8

struct pair {
	const char *name;
	const char *value;
	size_t position;
};

static const char *encode(struct head *head, const char *data, size_t length, const char *kept)
{
	AUTO(buffer_clear) struct buffer text = { 0 };

	append_percent_encoded(&text, data, length, kept);
	return head_copy(head, buffer_text(&text), text.length);
}

static const char *hex(struct head *head, const unsigned char digest[SHA256_DIGEST_LENGTH])
{
	AUTO(buffer_clear) struct buffer text = { 0 };

	append_hex(&text, digest, SHA256_DIGEST_LENGTH);
	return head_copy(head, text.data, text.length);
}

const char *sigv4_hash(struct head *head, const char *data, size_t length)
{
	unsigned char digest[SHA256_DIGEST_LENGTH];

	return hex(head, must(SHA256((const unsigned char *)data, length, digest)));
}

const char *sigv4_region_of(struct head *head, const char *host)
{
	const char *suffix = strstr(host, ".amazonaws.com") ?: strstr(host, ".api.aws");
	const char *region = "us-east-1"; /* Global services name none. */

	if (!suffix)
		return NULL;
	/* The last label of a region's shape: an earlier one may be a bucket's name. */
	for (const char *label = host; label < suffix; label += strcspn(label, ".") + 1) {
		const char *text = head_copy(head, label, strcspn(label, "."));

		text = after_prefix(text, "s3-") ?: text;
		if (fnmatch("[a-z][a-z]-[a-z]*-[0-9]", text, 0) == 0)
			region = text;
		else if (streq(text, "s3"))
			region = "us-east-1";
	}
	return region;
}

static bool is_presigning_parameter(const char *key)
{
	static const char *const keys[] = {
		"X-Amz-Algorithm", "X-Amz-Credential",	  "X-Amz-Date",		  "X-Amz-Expires",
		"X-Amz-Signature", "X-Amz-SignedHeaders", "X-Amz-Security-Token",
	};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (strcasecmp(key, keys[i]) == 0)
			return true;
	return false;
}

/* The query is written again from its decoded form, so '+' cannot be read in two ways. */
void sigv4_strip(struct head *head)
{
	AUTO(buffer_clear) struct buffer key = { 0 };
	AUTO(buffer_clear) struct buffer value = { 0 };
	AUTO(buffer_clear) struct buffer query = { 0 };

	head_remove(head, "authorization");
	head_remove(head, "x-amz-date");
	head_remove(head, "x-amz-security-token");

	for (const char *cursor = head->query; query_next(&cursor, &key, &value);) {
		if (is_presigning_parameter(buffer_text(&key)))
			continue;
		append_text(&query, query.length ? "&" : "");
		append_percent_encoded(&query, key.data, key.length, "");
		append_text(&query, value.length || cursor[-1] == '=' ? "=" : "");
		append_percent_encoded(&query, value.data, value.length, "");
	}
	head->query = query.length ? head_copy(head, query.data, query.length) : NULL;
}

/* Segment by segment, so that an encoded slash stays one. */
static const char *strict_path(struct head *head)
{
	AUTO(buffer_clear) struct buffer path = { 0 };

	for (const char *at = head->path; *at == '/';) {
		AUTO(buffer_clear) struct buffer segment = { 0 };
		size_t length = strcspn(++at, "/");

		append_percent_decoded(&segment, at, length, false);
		append_text(&path, "/");
		append_percent_encoded(&path, segment.data, segment.length, "");
		at += length;
	}
	return head_copy(head, buffer_text(&path), path.length);
}

static int compare_parameters(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;

	return strcmp(a->name, b->name) ?: strcmp(a->value, b->value);
}

static int compare_headers(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;

	return strcmp(a->name, b->name)
		       ?: (a->position > b->position) - (a->position < b->position);
}

static void append_query(struct buffer *out, struct head *head)
{
	AUTO(buffer_clear) struct buffer key = { 0 };
	AUTO(buffer_clear) struct buffer value = { 0 };
	AUTO(free)
	struct pair *pairs = must(calloc(strlen(head->query ?: "") / 2 + 1, sizeof(*pairs)));
	size_t count = 0;

	for (const char *cursor = head->query; query_next(&cursor, &key, &value); count++) {
		pairs[count].name = encode(head, key.data, key.length, "");
		pairs[count].value = encode(head, value.data, value.length, "");
	}
	qsort(pairs, count, sizeof(*pairs), compare_parameters);
	for (size_t i = 0; i < count; i++)
		append_text(out, head_printf(head, "%s%s=%s", i ? "&" : "", pairs[i].name,
					     pairs[i].value));
}

static bool is_signed(const struct field *field)
{
	return strncasecmp(field->name, "x-amz-", strlen("x-amz-")) == 0 ||
	       field_is(field, "content-type") || field_is(field, "content-md5") ||
	       field_is(field, "date") || field_is(field, "range");
}

static void append_trimmed(struct buffer *out, const char *value)
{
	for (value += strspn(value, " \t"); *value;) {
		size_t length = strcspn(value, " \t");

		buffer_append(out, value, length);
		value += length + strspn(value + length, " \t");
		append_text(out, *value ? " " : "");
	}
}

static void append_headers(struct buffer *out, struct buffer *names, struct head *head)
{
	AUTO(free) struct pair *pairs = must(calloc(head->field_count + 1, sizeof(*pairs)));
	size_t count = 0;

	pairs[count++] = (struct pair){ "host", head->authority, 0 };
	for (size_t i = 0; i < head->field_count; i++) {
		const struct field *field = &head->fields[i];
		char *name;

		if (!is_signed(field))
			continue;
		name = head_copy(head, field->name, field->name_length);
		for (char *c = name; *c; c++)
			*c = (char)tolower((unsigned char)*c);
		pairs[count++] = (struct pair){ name, field->value, i };
	}
	qsort(pairs, count, sizeof(*pairs), compare_headers);

	for (size_t i = 0; i < count; i++) {
		if (i > 0 && streq(pairs[i].name, pairs[i - 1].name)) {
			append_text(out, ",");
		} else {
			append_text(out, head_printf(head, "\n%s:", pairs[i].name));
			append_text(names, i ? ";" : "");
			append_text(names, pairs[i].name);
		}
		append_trimmed(out, pairs[i].value);
	}
}

/* Each step's result is the key of the next. */
static const char *signature(struct head *head, const char *secret_key, const char *const *steps)
{
	const char *first_key = head_printf(head, "AWS4%s", secret_key);
	unsigned char digest[SHA256_DIGEST_LENGTH], previous[SHA256_DIGEST_LENGTH];
	const void *key = first_key;
	size_t key_length = strlen(first_key);

	for (; *steps; steps++) {
		must(HMAC(EVP_sha256(), key, (int)key_length, (const unsigned char *)*steps,
			  strlen(*steps), digest, NULL));
		key = memcpy(previous, digest, sizeof(digest));
		key_length = sizeof(digest);
	}
	return hex(head, previous);
}

void sigv4_sign(struct head *head, const struct sigv4 *signing)
{
	AUTO(buffer_clear) struct buffer request = { 0 };
	AUTO(buffer_clear) struct buffer names = { 0 };
	bool is_s3 = streq(signing->service, "s3") || after_prefix(signing->service, "s3-") ||
		     streq(signing->service, "s3express");
	char stamp[sizeof("20060102T150405Z")];
	const char *date, *scope, *to_sign;
	struct tm utc;

	strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime_r(&signing->time, &utc));
	head_add(head, "x-amz-date", head_copy(head, stamp, strlen(stamp)));
	if (signing->session_token)
		head_add(head, "x-amz-security-token",
			 head_printf(head, "%s", signing->session_token));
	if (is_s3 || head_find(head, SIGV4_PAYLOAD_HEADER) ||
	    !isxdigit((unsigned char)signing->payload_hash[0])) {
		head_remove(head, SIGV4_PAYLOAD_HEADER);
		head_add(head, SIGV4_PAYLOAD_HEADER, signing->payload_hash);
	}

	/* Every service but S3 signs the path encoded twice. */
	head->path = strict_path(head);
	append_text(&request,
		    head_printf(head, "%s\n%s\n", head->method,
				is_s3 ? head->path
				      : encode(head, head->path, strlen(head->path), "/")));
	append_query(&request, head);
	append_headers(&request, &names, head);
	append_text(&request,
		    head_printf(head, "\n\n%s\n%s", buffer_text(&names), signing->payload_hash));

	date = head_copy(head, stamp, DATE_LENGTH);
	scope = head_printf(head, "%s/%s/%s/" TERMINATOR, date, signing->region, signing->service);
	to_sign = head_printf(head, ALGORITHM "\n%s\n%s\n%s", stamp, scope,
			      sigv4_hash(head, request.data, request.length));
	head_add(head, "authorization",
		 head_printf(head, ALGORITHM " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
			     signing->access_key, scope, buffer_text(&names),
			     signature(head, signing->secret_key,
				       (const char *[]){ date, signing->region, signing->service,
							 TERMINATOR, to_sign, NULL })));
}
