/* SPDX-License-Identifier: Apache-2.0 */
/* Carries the cause of an error, in words, from a library to the program that shows it. */
#pragma once

#include "common/util.h"

#define FAILURE_TEXT_MAX 1024

struct failure {
	char text[FAILURE_TEXT_MAX];
};

/* Records the message and returns -abs(error). `%m` prints that error. */
int failure_record(struct failure *failure, int error, const char *format, ...) PRINTF_LIKE(3);

/* As failure_record(), in a form that lets the compiler see that the result is negative. */
#define fail(failure, error, ...)                                                                  \
	({                                                                                         \
		int recorded_ = failure_record(failure, error, __VA_ARGS__);                       \
		recorded_ < 0 ? recorded_ : -EIO;                                                  \
	})
