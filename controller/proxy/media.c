/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/media.h"

#include <fnmatch.h>

#define MEDIA_TYPE_MAX 255

enum media media_of(const struct head *head)
{
	static const struct {
		const char *pattern;
		enum media media;
	} kinds[] = {
		{ "application/json", MEDIA_JSON },
		{ "application/grpc-web-text*", MEDIA_OTHER },
		{ "application/grpc*", MEDIA_GRPC },
		{ "application/connect+*", MEDIA_GRPC },
		{ "application/*json*", MEDIA_JSON },
		{ "application/graphql", MEDIA_GRAPHQL },
		{ "application/x-www-form-urlencoded", MEDIA_FORM },
		{ "text/*", MEDIA_TEXT },
		{ "application/xml", MEDIA_TEXT },
		{ "*+xml", MEDIA_TEXT },
		{ "*[/-]yaml", MEDIA_TEXT },
	};
	const char *value = head_value(head, "content-type");
	char type[MEDIA_TYPE_MAX + 1];

	if (!value)
		return MEDIA_UNSTATED;
	*(char *)mempcpy(type, value, MIN(strcspn(value, "; \t"), MEDIA_TYPE_MAX)) = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if (fnmatch(kinds[i].pattern, type, FNM_CASEFOLD) == 0)
			return kinds[i].media;
	return MEDIA_OTHER;
}

bool media_is_encoded(const struct head *head)
{
	for (size_t i = 0; i < head->field_count; i++)
		if (field_is(&head->fields[i], "content-encoding") &&
		    head->fields[i].value_length &&
		    strcasecmp(head->fields[i].value, "identity") != 0)
			return true;
	return false;
}

static bool names_other_charset(const char *type)
{
	while ((type = strcasestr(type, "charset"))) {
		type += strlen("charset");
		type += strspn(type, "=\" ");
		if (strncasecmp(type, "utf-8", strlen("utf-8")) != 0 &&
		    strncasecmp(type, "utf8", strlen("utf8")) != 0)
			return true;
	}
	return false;
}

bool media_has_other_charset(const struct head *head)
{
	for (size_t i = 0; i < head->field_count; i++)
		if (field_is(&head->fields[i], "content-type") &&
		    names_other_charset(head->fields[i].value))
			return true;
	return false;
}

size_t head_count(const struct head *head, const char *name)
{
	size_t count = 0;

	for (size_t i = 0; i < head->field_count; i++)
		count += field_is(&head->fields[i], name);
	return count;
}

void head_set(struct head *head, const char *name, const char *value)
{
	head_remove(head, name);
	head_add(head, name, value);
}
