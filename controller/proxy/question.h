/* SPDX-License-Identifier: Apache-2.0 */
/* The proxy's questions to the controller; see protocol.h. */
#pragma once

#include "common/json.h"

struct question {
	void (*answered)(struct question *question, const json_t *answer);
	json_t *body;
	struct question *prev, *next;
};

/* Takes the socket. The process ends when the controller does. */
void questions_init(int fd);

/* Takes `body`. The question cannot be withdrawn. */
void question_ask(struct question *question, json_t *body,
		  void (*answered)(struct question *question, const json_t *answer));
