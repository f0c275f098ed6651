/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reads a call of one of Slurm's commands, and refuses what is not on the list of safe options.
 * Slurm itself never sees the caller's words, only what is written out again from the result, so
 * no difference between its parser and this one can let an option through. Nothing here does I/O.
 */
#pragma once

#include "common/failure.h"
#include "common/slurm.h"
#include "policy-compiler/memory.h"

#define SLURM_OPTIONS_MAX 128
/* With no '/': Slurm takes a node list that has one for a file to read. */
#define SLURM_WORD_CHARACTERS SLURM_NAME_CHARACTERS ",:=+@%"
#define SLURM_EXPRESSION_CHARACTERS SLURM_WORD_CHARACTERS "[]()&|*?"

typedef VECTOR(const char *) slurm_words;

/* All is the caller's word but `by_person`. Lists end with NULL. */
struct slurm_call {
	enum slurm_command command;
	const char *const *arguments; /* without the command's name */
	const char *const *environment;
	const char *script; /* NULL until sbatch's has been read */
	/* Made outside any sandbox, which allows a few more options. */
	bool by_person;
};

enum slurm_origin {
	SLURM_FROM_ARGUMENTS,
	SLURM_FROM_ENVIRONMENT,
	SLURM_FROM_SCRIPT,
};

/* Borrows from the call and the arena. */
struct slurm_options {
	const char *values[SLURM_OPTIONS_MAX];
	enum slurm_origin origins[SLURM_OPTIONS_MAX];
	/* The script or command with its arguments; or job ids. Ends with NULL. */
	const char *const *operands;
};

struct slurm_limits {
	const char *const *partitions; /* ends with NULL; the first is the default */
	uint32_t nodes_max;
	uint32_t minutes_max;
};

/* The command line wins over the environment, and that over #SBATCH lines. */
int slurm_options_parse(const struct slurm_call *call, struct arena *arena,
			struct slurm_options *ret_options, struct failure *failure);

/* Refuses a job that asks for more, and states the partition, nodes and time of any other. */
int slurm_options_limit(struct slurm_options *options, const struct slurm_limits *limits,
			struct arena *arena, struct failure *failure);

/* By long name. NULL if it was not given; "" if it was, with no value. */
const char *slurm_option(const struct slurm_options *options, const char *name);

/* As slurm_option(), but NULL if only the script gave it: the script is what is being confined. */
const char *slurm_callers_option(const struct slurm_options *options, const char *name);

/* Appends the items of --export's value, split as Slurm does. False if a quote is not closed. */
bool slurm_split_export(const char *value, struct arena *arena, slurm_words *items);

/* Appends those that Slurm is to see, each as one word. */
void slurm_options_write(const struct slurm_options *options, struct arena *arena,
			 slurm_words *words);

/* Appends the long names of the options that a sandbox may give to the command. */
void slurm_options_list(enum slurm_command command, slurm_words *names);

/* Frees the vector, and returns its words and a NULL in the arena. */
const char *const *slurm_words_keep(slurm_words *words, struct arena *arena);
