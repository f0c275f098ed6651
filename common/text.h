/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Makes untrusted bytes safe to show. Printable UTF-8 stays; controls, invalid sequences and
 * characters that reorder or hide text become \xHH, so the result is one line of valid UTF-8.
 */
#pragma once

#include "common/json.h"

#include <stdarg.h>

/* Room for any `size` bytes once escaped. */
#define TEXT_ESCAPED_SIZE(size) (4 * (size) + 1)

/* Always terminates `out`, cutting between characters if it must. Returns the length written. */
size_t text_escape(char *out, size_t out_size, const char *text, size_t size);

/* As vasprintf(); NULL without memory. */
char *text_vformat(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

void text_print(FILE *stream, const char *text);

/* A new JSON string holding the escaped text. */
json_t *text_to_json(const char *text);
