/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy_answers.h"

#include "controller/advisor.h"
#include "controller/ca.h"
#include "controller/proxy/protocol.h"
#include "controller/sandbox.h"
#include "loader/kernel.h"
#include "policy-compiler/evaluate.h"

_Static_assert(PROXY_NAME_TARGETS_MAX <= KERNEL_NAME_TARGETS_MAX, "the kernel holds every target");

static bool is_normal_name(const char *host)
{
	char name[HOST_NAME_LENGTH_MAX + 1];

	return host_name_normalise(host, strlen(host), name) == 0 && streq(name, host);
}

/* The kernel module checks each target against the policy. */
static json_t *answer_name(const struct sandbox *sandbox, const char *host, const json_t *texts)
{
	struct osbpf_address targets[PROXY_NAME_TARGETS_MAX];
	size_t count = json_array_size(texts);
	__be32 synthetic;

	if (!is_normal_name(host) || count > ARRAY_SIZE(targets))
		return json_object();
	for (size_t i = 0; i < count; i++) {
		struct in6_addr address;

		if (address_parse(json_string_value(json_array_get(texts, i)) ?: "", &address))
			return json_object();
		memcpy(&targets[i], &address, sizeof(address));
	}
	if (kernel_name_address(controller.kernel, sandbox->id, host, targets, count, &synthetic))
		return json_object();
	return json_pack("{sI}", "address", (json_int_t)ntohl(synthetic));
}

/* A subverted proxy must not get certificates for names that no policy has. */
static json_t *answer_leaf(struct ca *ca, const struct sandbox *sandbox, const char *host,
			   const char *key)
{
	AUTO(free) char *certificate = NULL;
	struct in6_addr address;
	bool allowed = address_parse(host, &address) == 0
			       ? image_hosts_of_address(sandbox->image, &address).count > 0
			       : is_normal_name(host) &&
					 evaluate_name(sandbox->image, host) != NAME_REFUSED;

	if (!allowed || !key || ca_issue(ca, host, key, &certificate))
		return json_object();
	return json_pack("{ss}", "certificate", certificate);
}

json_t *proxy_answer(struct ca *ca, const json_t *question)
{
	const struct sandbox *sandbox =
		sandbox_by_id((uint32_t)json_get_integer(question, "sandbox"));
	const char *type = json_get_string(question, "type");
	const char *host = json_get_string(question, "host");

	if (!sandbox || !sandbox->image || !type || !host)
		return json_object();
	if (streq(type, "name"))
		return answer_name(sandbox, host, json_object_get(question, "targets"));
	if (streq(type, "advisor"))
		return advisor_answer(sandbox, question);
	if (streq(type, "leaf"))
		return answer_leaf(ca, sandbox, host, json_get_string(question, "key"));
	return json_object();
}
