// SPDX-License-Identifier: Apache-2.0
/*
 * Tickets, by which a container names its sandbox. Podman copies an image's annotations to the
 * container, so a bare name would let any image help itself to a sandbox's network and credentials.
 */
#include "common/file.h"
#include "controller/provider.h"
#include "controller/sandbox.h"

#include <openssl/hmac.h>
#include <openssl/rand.h>

#define KEY_FILE "secrets/tickets.v1"
#define KEY_SIZE 32
#define PROOF_SIZE 16
#define TICKET_SIZE (sizeof("4294967295/:") + SANDBOX_NAME_MAX + 2 * PROOF_SIZE)

static int key_create(void)
{
	AUTO(close) int secrets_fd = directory_ensure(controller.state_fd, "secrets", S_IRWXU);
	unsigned char key[KEY_SIZE];
	int err = secrets_fd < 0 ? secrets_fd : RAND_priv_bytes(key, sizeof(key)) == 1 ? 0 : -EIO;

	err = err
		      ?: file_replace(secrets_fd, strchr(KEY_FILE, '/') + 1, key, sizeof(key),
				      S_IRUSR | S_IWUSR, SURVIVES_POWER_LOSS);
	explicit_bzero(key, sizeof(key));
	return err;
}

/* OWNER/NAME:PROOF, which stays good for any sandbox that the owner loads under that name. */
static int ticket_of(struct request *request, const struct sandbox *sandbox,
		     char ticket[TICKET_SIZE])
{
	int length = snprintf(ticket, TICKET_SIZE, "%u/%s:", sandbox->owner, sandbox->name);
	unsigned char proof[EVP_MAX_MD_SIZE];
	AUTO(free_secret) char *key = NULL;
	size_t size = 0;
	int err = file_read(controller.state_fd, KEY_FILE, KEY_SIZE, &key, &size);

	if (err == -ENOENT)
		err = key_create()
			      ?: file_read(controller.state_fd, KEY_FILE, KEY_SIZE, &key, &size);
	if (err || size != KEY_SIZE)
		return request_fail(request, err ?: EBADMSG, "cannot use %s/" KEY_FILE ": %m",
				    controller.state_dir);
	if (!HMAC(EVP_sha256(), key, KEY_SIZE, (unsigned char *)ticket, (size_t)length, proof,
		  NULL))
		return request_fail(request, ENOMEM, "%m");
	for (size_t i = 0; i < PROOF_SIZE; i++)
		length += sprintf(ticket + length, "%02x", proof[i]);
	return 0;
}

static int handle_ticket(struct request *request)
{
	char ticket[TICKET_SIZE];
	struct sandbox *sandbox;
	int err = sandbox_find(request, &sandbox);

	err = err ?: ticket_of(request, sandbox, ticket);
	if (err)
		return err;
	return json_object_set_new(request->reply.body, "ticket", json_string(ticket)) ? -ENOMEM
										       : 0;
}

REQUEST_HANDLER("container-ticket", handle_ticket);

/* Checks the ticket, and replies with the placeholders for the container's environment. */
static int handle_admit(struct request *request)
{
	const char *given = json_get_string(request->message.body, "ticket") ?: "";
	char ticket[TICKET_SIZE];
	struct sandbox *sandbox;
	json_t *variables;
	int err = sandbox_find(request, &sandbox);

	err = err ?: ticket_of(request, sandbox, ticket);
	if (err)
		return err;
	if (strlen(given) != strlen(ticket) || CRYPTO_memcmp(given, ticket, strlen(ticket)))
		return request_fail(
			request, EACCES,
			"the annotation is no ticket for '%s'; `osbpf oci-hook --ticket %s` prints one",
			sandbox->name, sandbox->name);
	err = provider_environment(sandbox->owner, sandbox->settings, &variables,
				   &request->failure);
	if (err)
		return err;
	return json_object_set_new(request->reply.body, "variables", variables) ? -ENOMEM : 0;
}

REQUEST_HANDLER("container-admit", handle_admit);
