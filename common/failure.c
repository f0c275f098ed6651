// SPDX-License-Identifier: Apache-2.0
#include "common/failure.h"

#include <stdarg.h>

int failure_record(struct failure *failure, int error, const char *format, ...)
{
	/* The arguments may quote the message that this one replaces. */
	struct failure next;
	va_list arguments;

	errno = abs(error);
	va_start(arguments, format);
	vsnprintf(next.text, sizeof(next.text), format, arguments);
	va_end(arguments);
	*failure = next;
	return -abs(error);
}
