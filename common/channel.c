// SPDX-License-Identifier: Apache-2.0
#include "common/channel.h"

#include "common/file.h"

#include <sys/socket.h>

#define PACKET_SIZE_MAX (16U << 10)
/* A packet of this one byte says that its last descriptor holds the body. */
#define BODY_IN_MEMFD "@"

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE((MESSAGE_FDS_MAX + 1) * sizeof(int))];
};

static int send_packet(int socket, const char *text, const int *fds, size_t fd_count)
{
	struct iovec data = { (void *)text, strlen(text) };
	struct msghdr packet = { .msg_iov = &data, .msg_iovlen = 1 };
	union rights rights = { .space = {} };

	if (fd_count) {
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(CMSG_DATA(&rights.header), fds, fd_count * sizeof(int));
		packet.msg_control = &rights;
		packet.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

int channel_send(int socket, const json_t *body, const int *fds, size_t fd_count)
{
	AUTO(free_secret) char *text = json_dumps(body, JSON_COMPACT);
	AUTO(close) int memfd = -1;
	int all_fds[MESSAGE_FDS_MAX + 1];
	size_t size;

	if (!text)
		return -EINVAL;
	size = strlen(text);
	if (fd_count > MESSAGE_FDS_MAX || size > MESSAGE_SIZE_MAX)
		return -EMSGSIZE;
	if (size <= PACKET_SIZE_MAX)
		return send_packet(socket, text, fds, fd_count);

	memfd = memfd_from_bytes("osbpf-message", text, size);
	if (memfd < 0)
		return memfd;
	for (size_t i = 0; i < fd_count; i++)
		all_fds[i] = fds[i];
	all_fds[fd_count] = memfd;
	return send_packet(socket, BODY_IN_MEMFD, all_fds, fd_count + 1);
}

static json_t *parse_and_wipe(char *text, size_t size)
{
	json_t *body = json_loadb(text, size, JSON_REJECT_DUPLICATES, NULL);

	explicit_bzero(text, size);
	return body;
}

static json_t *parse_memfd(int memfd)
{
	AUTO(free) char *text = NULL;
	size_t size;

	return memfd_read(memfd, MESSAGE_SIZE_MAX, &text, &size) ? NULL
								 : parse_and_wipe(text, size);
}

int channel_receive(int socket, struct message *ret_message)
{
	AUTO(message_clear) struct message message = {};
	AUTO(close) int last_fd = -1;
	char text[PACKET_SIZE_MAX];
	union rights rights;
	struct iovec data = { text, sizeof(text) };
	struct msghdr packet = { .msg_iov = &data,
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = CMSG_LEN((MESSAGE_FDS_MAX + 1) * sizeof(int)) };
	ssize_t size = TEMP_FAILURE_RETRY(recvmsg(socket, &packet, MSG_CMSG_CLOEXEC));
	const struct cmsghdr *header;
	bool in_memfd;

	if (size < 0)
		return -errno;

	in_memfd = size == 1 && text[0] == BODY_IN_MEMFD[0];
	header = CMSG_FIRSTHDR(&packet);
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
		const int *fds = (const int *)CMSG_DATA(header);
		size_t count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);

		if (count && (in_memfd || count > MESSAGE_FDS_MAX))
			last_fd = fds[--count];
		memcpy(message.fds, fds, count * sizeof(int));
		message.fd_count = count;
	}
	if (size == 0)
		return -ECONNRESET;
	if (packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC) || in_memfd != (last_fd >= 0))
		return -EBADMSG;

	message.body = in_memfd ? parse_memfd(last_fd) : parse_and_wipe(text, (size_t)size);
	if (!json_is_object(message.body))
		return -EBADMSG;

	*ret_message = MOVE_LEAVING(message, (struct message){});
	return 0;
}

int message_fd(const struct message *message, const json_t *index)
{
	json_int_t position = json_is_integer(index) ? json_integer_value(index) : -1;

	if (position < 0 || (size_t)position >= message->fd_count || message->fds[position] < 0)
		return -EBADF;
	return message->fds[position];
}

void message_clear(struct message *message)
{
	json_decref(MOVE(message->body));
	while (message->fd_count)
		close_at_scope_end(&message->fds[--message->fd_count]);
}
