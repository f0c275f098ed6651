/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/head.h"

#include <stdarg.h>
#include <strings.h>

#define FIELDS_AT_FIRST 16
#define DECIMAL 10

void head_init(struct head *head, struct obstack *arena)
{
	*head = (struct head){ .arena = arena, .content_length = LENGTH_UNKNOWN };
}

bool field_is(const struct field *field, const char *name)
{
	return field->name_length == strlen(name) && strcasecmp(field->name, name) == 0;
}

struct field *head_find(const struct head *head, const char *name)
{
	for (uint32_t i = 0; i < head->field_count; i++)
		if (field_is(&head->fields[i], name))
			return &head->fields[i];
	return NULL;
}

const char *head_value(const struct head *head, const char *name)
{
	const struct field *field = head_find(head, name);

	return field ? field->value : NULL;
}

void head_add_field(struct head *head, const struct field *field)
{
	if (head->field_count == head->field_capacity) {
		struct field *old = head->fields;

		head->field_capacity = MAX(2 * head->field_capacity, FIELDS_AT_FIRST);
		head->fields = obstack_alloc(head->arena, head->field_capacity * sizeof(*old));
		if (old)
			memcpy(head->fields, old, head->field_count * sizeof(*old));
	}
	head->fields[head->field_count++] = *field;
}

void head_add(struct head *head, const char *name, const char *value)
{
	head_add_field(head, &(struct field){ name, value, strlen(name), strlen(value) });
}

void head_remove(struct head *head, const char *name)
{
	uint32_t kept = 0;

	for (uint32_t i = 0; i < head->field_count; i++)
		if (!field_is(&head->fields[i], name))
			head->fields[kept++] = head->fields[i];
	head->field_count = kept;
}

void field_set_value(struct field *field, const char *value)
{
	field->value = value;
	field->value_length = strlen(value);
}

char *head_copy(struct head *head, const char *text, size_t length)
{
	return obstack_copy0(head->arena, text, length);
}

char *head_printf(struct head *head, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	obstack_vprintf(head->arena, format, arguments);
	va_end(arguments);
	obstack_1grow(head->arena, '\0');
	return obstack_finish(head->arena);
}

const char *decimal_text(uint64_t number, char out[DECIMAL_TEXT_SIZE])
{
	char *first = out + DECIMAL_TEXT_SIZE - 1;

	*first = '\0';
	do
		*--first = (char)('0' + number % DECIMAL);
	while (number /= DECIMAL);
	return first;
}
