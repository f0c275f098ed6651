/* SPDX-License-Identifier: Apache-2.0 */
#include "policy-compiler/profile.h"

#include <ctype.h>

bool provider_name_is_valid(const char *name)
{
	for (const char *c = name; *c; c++)
		if (!isalnum((unsigned char)*c) && !strchr("._-", *c))
			return false;
	return isalnum((unsigned char)name[0]) && strlen(name) <= PROVIDER_NAME_MAX;
}

void provider_rule_key(const char *name, char ret_key[PROVIDER_RULE_KEY_SIZE])
{
	snprintf(ret_key, PROVIDER_RULE_KEY_SIZE, PROVIDER_RULE_PREFIX "%s", name);
	for (char *c = ret_key; *c; c++)
		*c = (char)(isalnum((unsigned char)*c) ? tolower((unsigned char)*c) : '_');
}
