/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/question.h"

#include "common/channel.h"
#include "controller/proxy/loop.h"
#include "controller/proxy/protocol.h"

#include <utlist.h>

static struct event answer_event;
static struct question *unsent, *in_flight;
static unsigned int in_flight_count;

static void send_unsent(void)
{
	while (unsent && in_flight_count < PROXY_QUESTIONS_IN_FLIGHT_MAX) {
		struct question *question = unsent;

		if (channel_send(event_get_fd(&answer_event), question->body, NULL, 0))
			_exit(EXIT_FAILURE);
		json_decref(MOVE(question->body));
		DL_DELETE(unsent, question);
		DL_APPEND(in_flight, question);
		in_flight_count++;
	}
}

static void on_answer(int fd, UNUSED short events, UNUSED void *context)
{
	AUTO(message_clear) struct message answer = {};
	struct question *question = in_flight;

	if (channel_receive(fd, &answer) || !question)
		_exit(EXIT_SUCCESS);
	DL_DELETE(in_flight, question);
	in_flight_count--;
	question->answered(question, answer.body);
	send_unsent();
}

void questions_init(int fd)
{
	event_assign(&answer_event, loop_events, fd, EV_READ | EV_PERSIST, on_answer, NULL);
	event_add(&answer_event, NULL);
}

void question_ask(struct question *question, json_t *body,
		  void (*answered)(struct question *question, const json_t *answer))
{
	question->body = must(body);
	question->answered = answered;
	DL_APPEND(unsent, question);
	send_unsent();
}
