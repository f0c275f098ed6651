/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/leaf.h"

#include "common/openssl.h"
#include "controller/proxy/question.h"
#include "controller/proxy/tls.h"

#include <openssl/pem.h>
#include <time.h>
#include <utlist.h>

#define LEAVES_MAX 1024
/* By the wall clock, as its validity is: the monotonic one stops while a laptop sleeps. */
#define LEAF_REUSE_SECONDS (12 * 60 * 60)

struct leaf {
	X509 *certificate; /* NULL while it is being asked for. */
	time_t issued;
	struct tenant *asker;
	struct question question;
	struct leaf_wait *waits;
	UT_hash_handle hh;
	char host[];
};

/* Oldest first. */
static struct leaf *leaves;

static void forget(struct leaf *leaf)
{
	HASH_DEL(leaves, leaf);
	X509_free(leaf->certificate);
	free(leaf);
}

static void on_answer(struct question *question, const json_t *answer)
{
	struct leaf *leaf = CONTAINER_OF(question, struct leaf, question);
	const char *text = json_get_string(answer, "certificate");
	AUTO(BIO_free) BIO *input = text ? BIO_new_mem_buf(text, -1) : NULL;

	leaf->certificate = input ? PEM_read_bio_X509(input, NULL, NULL, NULL) : NULL;
	leaf->issued = time(NULL);
	leaf->asker->queries--;
	tenant_unref(MOVE(leaf->asker));
	while (leaf->waits) {
		struct leaf_wait *wait = leaf->waits;

		leaf_cancel(wait);
		wait->done(wait, leaf->certificate);
	}
	if (!leaf->certificate)
		forget(leaf);
}

static struct leaf *ask(struct tenant *tenant, const char *host)
{
	struct leaf *leaf = must(calloc(1, sizeof(*leaf) + strlen(host) + 1));

	while (HASH_COUNT(leaves) >= LEAVES_MAX && leaves->certificate)
		forget(leaves);
	memcpy(leaf->host, host, strlen(host) + 1);
	HASH_ADD_STR(leaves, host, leaf);
	leaf->asker = tenant_ref(tenant);
	tenant->queries++;
	question_ask(&leaf->question,
		     json_pack("{ss sI ss ss}", "type", "leaf", "sandbox", (json_int_t)tenant->id,
			       "host", host, "key", tls_public_key()),
		     on_answer);
	return leaf;
}

void leaf_get(struct leaf_wait *wait, struct tenant *tenant, const char *host,
	      void (*done)(struct leaf_wait *wait, X509 *certificate))
{
	struct leaf *leaf;

	HASH_FIND_STR(leaves, host, leaf);
	if (leaf && leaf->certificate && labs(time(NULL) - leaf->issued) > LEAF_REUSE_SECONDS)
		forget(MOVE(leaf));

	if (leaf ? leaf->certificate != NULL : tenant->queries >= SANDBOX_QUERIES_MAX) {
		done(wait, leaf ? leaf->certificate : NULL);
		return;
	}
	wait->done = done;
	wait->leaf = leaf ?: ask(tenant, host);
	DL_APPEND(wait->leaf->waits, wait);
}

void leaf_cancel(struct leaf_wait *wait)
{
	struct leaf *leaf = MOVE(wait->leaf);

	if (leaf)
		DL_DELETE(leaf->waits, wait);
}
