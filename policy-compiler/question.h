/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One access, put as a user would put it, and the evaluator's answer in words. `explain` asks
 * these, and the prover's counterexamples are these.
 */
#pragma once

#include "policy-compiler/evaluate.h"
#include "policy-compiler/view.h"

#define QUESTION_BINARIES_MAX 16

enum question_kind {
	QUESTION_NONE,
	QUESTION_CONNECT, /* the subject is HOST:PORT */
	QUESTION_REQUEST, /* a URL */
	QUESTION_READ,	  /* an absolute path, as for the next three */
	QUESTION_WRITE,
	QUESTION_EXEC,
	QUESTION_SOCKET,
	QUESTION_LISTEN, /* a port */
};

struct question {
	enum question_kind kind;
	const char *subject;
	/* The program and its ancestors. With none, whichever listed binary gets furthest. */
	const char *binaries[QUESTION_BINARIES_MAX];
	size_t binary_count;
	const char *method;	 /* WEBSOCKET_TEXT is a message after an upgrade at the URL */
	const char *body;	 /* JSON as a client sends it, or a GraphQL document; or NULL */
	const char *resolves_to; /* the name's address, if not a public one */
	const char *mcp_version; /* if not the newest with sessions that the endpoint lists */
	/* Paths that the sandbox has read, for flow rules. */
	const char *after_reading[FLOWS_MAX];
	size_t read_count;
};

struct answer {
	struct decision decision;
	const char *detail; /* in the view's arena, unescaped */
};

/* -EINVAL for a malformed question, and then the answer's `detail` says what is wrong. */
int question_ask(const struct question *question, const struct image *image,
		 const struct view *view, struct answer *answer);

/* Adds a program that was started by this path, as the kernel would record it. */
void identity_add_program(struct policy_identity *identity, const struct image *image,
			  const struct view *view, const char *path);

/* "connect", "request", "read", "write", "exec", "socket" or "listen". */
const char *question_kind_name(enum question_kind kind);
