/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A provider profile in OpenShell's format: which credentials a service takes. Its `endpoints` and
 * `binaries` are checked when they are compiled, as a SOURCE_RULE.
 */
#pragma once

#include "policy-compiler/document.h"

#define PROFILE_CREDENTIALS_MAX 32
#define PROVIDER_NAME_MAX 63
#define PROVIDER_RULE_PREFIX "_provider_"
#define PROVIDER_RULE_KEY_SIZE (sizeof(PROVIDER_RULE_PREFIX) + PROVIDER_NAME_MAX)

enum auth_style {
	AUTH_BASIC,
	AUTH_BEARER,
	AUTH_HEADER,
	AUTH_QUERY,
	AUTH_PATH,
	AUTH_UNSTATED,
};

struct profile_credential {
	const char *name;
	const struct node *variables; /* A list of names, never empty. */
	bool required;
	bool discovered; /* To be looked for in the environment. */
	bool renewed;	 /* The profile asks for renewal, which is not done. */
	enum auth_style auth_style;
	const char *header_name;
};

struct profile {
	struct document *document; /* Owns all that the rest points to. */
	const char *id;
	const struct node *endpoints; /* Or NULL. */
	struct profile_credential credentials[PROFILE_CREDENTIALS_MAX];
	size_t credential_count;
};

/* Borrows `file`. -EINVAL means that `diagnostics` holds an error. */
int profile_parse(const char *file, const char *text, size_t size, struct diagnostics *diagnostics,
		  struct profile **ret_profile);
void profile_free(struct profile *profile);
DEFINE_AUTO(struct profile *, profile_free)

bool provider_name_is_valid(const char *name);
void provider_rule_key(const char *name, char ret_key[PROVIDER_RULE_KEY_SIZE]);
