/* SPDX-License-Identifier: Apache-2.0 */
/* The expected signatures are AWS's, from its S3 API reference and its SigV4 test suite. */
#include "controller/proxy/sigv4.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define obstack_chunk_alloc malloc
#define obstack_chunk_free free

static struct obstack arena;
static struct head head;

static const struct sigv4 s3 = {
	.access_key = "AKIAIOSFODNN7EXAMPLE",
	.secret_key = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
	.region = "us-east-1",
	.service = "s3",
	.time = 1369353600, /* 2013-05-24T00:00:00Z */
};

static const struct sigv4 suite = {
	.access_key = "AKIDEXAMPLE",
	.secret_key = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY",
	.region = "us-east-1",
	.service = "service",
	.time = 1440938160, /* 2015-08-30T12:36:00Z */
};

static int open_arena(UNUSED void **state)
{
	return !obstack_init(&arena);
}

static int close_arena(UNUSED void **state)
{
	obstack_free(&arena, NULL);
	return 0;
}

static void request(const char *method, const char *path, const char *query)
{
	head_init(&head, &arena);
	head.method = method;
	head.path = path;
	head.query = query;
	head_add(&head, "Authorization", "AWS4-HMAC-SHA256 Credential=placeholder");
	head_add(&head, "X-Amz-Date", "19990101T000000Z");
	head_add(&head, "User-Agent", "unsigned");
}

static const char *sign(struct sigv4 signing, const char *body)
{
	head.authority = streq(signing.service, "s3") ? "examplebucket.s3.amazonaws.com"
						      : "example.amazonaws.com";
	signing.payload_hash = sigv4_hash(&head, body, strlen(body));
	sigv4_strip(&head);
	sigv4_sign(&head, &signing);
	return strrchr(head_value(&head, "authorization"), '=') + 1;
}

static void s3_examples(UNUSED void **state)
{
	request("GET", "/test.txt", NULL);
	head_add(&head, "Range", "bytes=0-9");
	sign(s3, "");
	assert_string_equal(
		head_value(&head, "authorization"),
		"AWS4-HMAC-SHA256 Credential=AKIAIOSFODNN7EXAMPLE/20130524/us-east-1/s3/aws4_request, "
		"SignedHeaders=host;range;x-amz-content-sha256;x-amz-date, "
		"Signature=f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");

	request("PUT", "/test$file.text", NULL);
	head_add(&head, "Date", "Fri, 24 May 2013 00:00:00 GMT");
	head_add(&head, "x-amz-storage-class", "REDUCED_REDUNDANCY");
	assert_string_equal(sign(s3, "Welcome to Amazon S3."),
			    "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
	assert_string_equal(head.path, "/test%24file.text");

	request("GET", "/", "lifecycle");
	assert_string_equal(sign(s3, ""),
			    "fea454ca298b7da1c68078a5d1bdbfbbe0d65c699e0f91ac7a200a0136783543");
	assert_string_equal(head.query, "lifecycle");

	request("GET", "/", "prefix=J&max-keys=2");
	assert_string_equal(sign(s3, ""),
			    "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

static void test_suite_examples(UNUSED void **state)
{
	request("GET", "/", NULL);
	assert_string_equal(sign(suite, ""),
			    "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31");

	request("GET", "/", "Param-3=Value3&Param=Value2&%E1%88%B4=Value1");
	assert_string_equal(sign(suite, ""),
			    "371d3713e185cc334048618a97f809c9ffe339c62934c032af5a0e595648fcac");

	request("POST", "/", NULL);
	head_add(&head, "Content-Type", "application/x-www-form-urlencoded");
	assert_string_equal(sign(suite, "Param1=value1"),
			    "ff11897932ad3f4e8b18135d722051e5ac45fc38421b1da7b9d196a0fe09473a");
}

static void a_presigned_url_loses_its_signature(UNUSED void **state)
{
	request("GET", "/a", "X-Amz-Credential=x%2Fy&p=a+b&X-Amz-Signature=00&e=");
	sigv4_strip(&head);
	assert_string_equal(head.query, "p=a%20b&e=");
}

static void regions_come_from_the_host(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "bedrock-runtime.eu-west-3.amazonaws.com", "eu-west-3" },
		{ "my-logs-1.s3.dualstack.us-gov-west-1.amazonaws.com", "us-gov-west-1" },
		{ "my-logs-1.s3.amazonaws.com", "us-east-1" },
		{ "s3-ap-south-1.amazonaws.com", "ap-south-1" },
		{ "s3.cn-north-1.amazonaws.com.cn", "cn-north-1" },
	};

	request("GET", "/", NULL);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		assert_string_equal(sigv4_region_of(&head, cases[i][0]), cases[i][1]);
	assert_null(sigv4_region_of(&head, "minio.example"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(s3_examples),
		cmocka_unit_test(test_suite_examples),
		cmocka_unit_test(a_presigned_url_loses_its_signature),
		cmocka_unit_test(regions_come_from_the_host),
	};

	return cmocka_run_group_tests(tests, open_arena, close_arena);
}
