/* SPDX-License-Identifier: Apache-2.0 */
/* What the fuzz targets share. docs/testing.md says how to run them and how to write seeds. */
#pragma once

#include "controller/proxy/encoding.h"
#include "policy-compiler/evaluate.h"

/* libFuzzer's interface. A target defines the first, and may define the next two. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerInitialize(int *argc, char ***argv);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t size_max, unsigned int seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t size_max);

/* A property. libFuzzer keeps the input that breaks one. */
#define require(condition) ((condition) ? (void)0 : property_broken(__FILE__, __LINE__, #condition))
_Noreturn void property_broken(const char *file, int line, const char *condition);

/* Logs, once, that an input got this far. The seeds say which of these a run must reach. */
#define reached_if(condition, name)                                                                \
	do {                                                                                       \
		static bool logged_;                                                               \
		if (!logged_ && (condition))                                                       \
			logged_ = fputs("reached " name "\n", stderr) >= 0;                        \
	} while (0)

/* The bytes that a target has not taken yet. Past their end come zeros and empty strings. */
struct input {
	const char *data;
	size_t size;
};

#define INPUT(data, size) ((struct input){ (const char *)(data), size })

struct input input_take(struct input *input, size_t most);
uint8_t input_byte(struct input *input);
/* Of this many bytes, the most significant first. */
uint64_t input_number(struct input *input, size_t size);
/* Takes all up to the mark, and drops the mark. */
struct input input_until(struct input *input, const char *mark);
/* The same, as a string for the caller to free. */
char *input_string(struct input *input, const char *mark);

bool same_bytes(const struct buffer *a, const struct buffer *b);

/* Whether the text can be shown as it is: one line, with no control or invalid byte. */
bool is_printable(const char *text);

/* Moves to a network namespace that has only loopback, so that no input can reach anything. */
void isolate_network(void);

/* Compiles one rule with these endpoints, and any further sections. */
struct image *compile_endpoints(const char *endpoints, const char *sections);

/* A connection that one endpoint with these fields allows. It lasts as long as the process. */
struct policy_connection connect_under(const char *fields);
