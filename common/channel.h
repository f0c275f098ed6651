/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Messages between osbpf's processes: one JSON object and some descriptors in each packet of a
 * SOCK_SEQPACKET socket. A body too large for a packet travels in a sealed memfd, so no reader
 * ever holds part of a message.
 */
#pragma once

#include "common/json.h"

#define MESSAGE_FDS_MAX 128
#define MESSAGE_SIZE_MAX (64U << 20)

struct message {
	json_t *body;
	int fds[MESSAGE_FDS_MAX];
	size_t fd_count;
};

/* Borrows the body and descriptors. -EAGAIN on a full non-blocking socket: nothing was sent. */
int channel_send(int socket, const json_t *body, const int *fds, size_t fd_count);

/* -ECONNRESET once the peer has closed, -EBADMSG for anything but a well-formed message. */
int channel_receive(int socket, struct message *ret_message);

/* Borrows the descriptor whose index is the integer `index`; -EBADF if there is none. */
int message_fd(const struct message *message, const json_t *index);

/* Frees the body and closes each descriptor that was not taken with MOVE_FD(). */
void message_clear(struct message *message);
#define message_clear_at_scope_end message_clear
