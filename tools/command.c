// SPDX-License-Identifier: Apache-2.0
#include "tools/command.h"

#include "common/text.h"

#include <stdarg.h>

void report(const char *format, ...)
{
	AUTO(free) char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = text_vformat(format, arguments);
	va_end(arguments);

	fputs("osbpf: ", stderr);
	text_print(stderr, text ?: format);
	fputc('\n', stderr);
}

void print_json(const json_t *value)
{
	json_dumpf(value, stdout, JSON_COMPACT | JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
	putchar('\n');
}
