// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/diagnostics.h"

#include "common/text.h"

#include <stdarg.h>

#define DIAGNOSTIC_TEXT_MAX 2048

static const char *const severity_labels[SEVERITY_COUNT] = {
	[SEVERITY_ERROR] = "",
	[SEVERITY_WARNING] = "warning: ",
	[SEVERITY_NOTICE] = "notice: ",
};

void diagnostics_add(struct diagnostics *diagnostics, enum severity severity, struct position at,
		     const char *format, ...)
{
	char message[DIAGNOSTIC_TEXT_MAX], escaped[2 * DIAGNOSTIC_TEXT_MAX];
	char line[sizeof(":4294967295:4294967295")] = "";
	AUTO(free) char *whole = NULL;
	va_list arguments;
	char *text;
	int length;

	if (diagnostics->totals[severity]++ >= DIAGNOSTICS_PER_SEVERITY_MAX)
		return;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (at.file && at.line)
		snprintf(line, sizeof(line), ":%u:%u", at.line, at.column);
	length = asprintf(&text, "%s%s%s%s%s", at.file ?: "", line, at.file ? ": " : "",
			  severity_labels[severity], message);
	if (length < 0)
		return;
	whole = text;
	text_escape(escaped, sizeof(escaped), whole, (size_t)length);

	/* An alias repeats its anchor's faults. */
	for (size_t i = 0; i < diagnostics->count; i++)
		if (streq(diagnostics->items[i].text, escaped))
			return;
	text = strdup(escaped);
	if (text)
		diagnostics->items[diagnostics->count++] = (struct diagnostic){ severity, text };
}

void diagnostics_print(const struct diagnostics *diagnostics, FILE *stream)
{
	for (enum severity severity = 0; severity < SEVERITY_COUNT; severity++) {
		for (size_t i = 0; i < diagnostics->count; i++)
			if (diagnostics->items[i].severity == severity)
				fprintf(stream, "%s\n", diagnostics->items[i].text);
		if (diagnostics->totals[severity] > DIAGNOSTICS_PER_SEVERITY_MAX)
			fprintf(stream, "... and %zu more\n",
				diagnostics->totals[severity] - DIAGNOSTICS_PER_SEVERITY_MAX);
	}
}

void diagnostics_clear(struct diagnostics *diagnostics)
{
	for (size_t i = 0; i < diagnostics->count; i++)
		free(diagnostics->items[i].text);
	*diagnostics = (struct diagnostics){ 0 };
}
