// SPDX-License-Identifier: Apache-2.0
#include "tools/run_terminal.h"

#include "common/file.h"

#include <sys/ioctl.h>

/* A shell brings a running job to the foreground without a signal. */
#define FOREGROUND_CHECK_MS 200
/* More than a terminal buffers, so that a writer that goes on cannot hold up a pause. */
#define DRAIN_READS_MAX 64

enum {
	POLL_MASTER,
	POLL_INPUT
};

void relay_resize(const struct relay *relay)
{
	struct winsize size;

	if (relay->master >= 0 && ioctl(relay->outer, TIOCGWINSZ, &size) == 0)
		ioctl(relay->master, TIOCSWINSZ, &size);
}

void relay_start(struct relay *relay, int master)
{
	struct stat output = {};

	fstat(STDOUT_FILENO, &output);
	relay->master = master;
	relay->outer = isatty(STDOUT_FILENO)   ? STDOUT_FILENO
		       : isatty(STDERR_FILENO) ? STDERR_FILENO
					       : STDIN_FILENO;
	relay->has_input = isatty(STDIN_FILENO);
	relay->shared = S_ISFIFO(output.st_mode) || S_ISSOCK(output.st_mode);
	fcntl(master, F_SETFL, O_NONBLOCK);
	relay_resize(relay);
}

static bool workload_reads_keys(const struct relay *relay)
{
	struct termios modes;

	return tcgetattr(relay->master, &modes) == 0 && !(modes.c_lflag & ICANON);
}

static void enter_raw_mode(struct relay *relay)
{
	struct termios modes;

	if (tcgetattr(STDIN_FILENO, &relay->saved))
		return;
	modes = relay->saved;
	cfmakeraw(&modes);
	if (relay->shared)
		modes.c_oflag = relay->saved.c_oflag;
	relay->raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &modes) == 0;
}

int relay_prepare(struct relay *relay, struct pollfd ret_polls[RELAY_POLL_COUNT])
{
	bool wants_input = relay->master >= 0 && relay->has_input;

	if (wants_input && !relay->foreground) {
		pid_t group = tcgetpgrp(STDIN_FILENO);

		relay->foreground = group < 0 || group == getpgrp();
	}
	if (wants_input && relay->foreground && !relay->raw &&
	    (!relay->shared || workload_reads_keys(relay)))
		enter_raw_mode(relay);

	ret_polls[POLL_MASTER] = (struct pollfd){
		.fd = relay->master,
		.events = relay->typed_size ? POLLIN | POLLOUT : POLLIN,
	};
	ret_polls[POLL_INPUT] = (struct pollfd){
		.fd = wants_input && relay->foreground && !relay->typed_size ? STDIN_FILENO : -1,
		.events = POLLIN,
	};
	return wants_input && !relay->foreground ? FOREGROUND_CHECK_MS : -1;
}

/* Returns whether there was any. Output for a terminal that has hung up is dropped. */
static bool copy_output(struct relay *relay)
{
	char bytes[RELAY_BUFFER_SIZE];
	ssize_t size = read(relay->master, bytes, sizeof(bytes));

	if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
		close_at_scope_end(&relay->master);
	for (ssize_t done = 0, written; done < size; done += MAX(written, 0)) {
		written = write(relay->outer, bytes + done, (size_t)(size - done));
		if (written < 0 && errno == EAGAIN)
			poll(&(struct pollfd){ .fd = relay->outer, .events = POLLOUT }, 1, -1);
		else if (written < 0 && errno != EINTR)
			break;
	}
	return size > 0;
}

static void read_input(struct relay *relay, bool hung_up)
{
	ssize_t size = read(STDIN_FILENO, relay->typed, sizeof(relay->typed));
	struct termios modes;

	if (size > 0) {
		relay->typed_size = (size_t)size;
		relay->suspend_typed = relay->raw && memchr(relay->typed, relay->saved.c_cc[VSUSP],
							    relay->typed_size);
	} else if (size == 0 && tcgetattr(relay->master, &modes) == 0) {
		relay->typed[0] = (char)modes.c_cc[VEOF];
		relay->typed_size = 1;
	}
	if (size <= 0 && (hung_up || (size < 0 && errno != EAGAIN && errno != EINTR)))
		relay->has_input = false;
}

void relay_transfer(struct relay *relay, const struct pollfd polls[RELAY_POLL_COUNT])
{
	ssize_t written;

	if (polls[POLL_INPUT].revents)
		read_input(relay, polls[POLL_INPUT].revents != POLLIN);
	if (relay->typed_size &&
	    (written = write(relay->master, relay->typed, relay->typed_size)) > 0) {
		relay->typed_size -= (size_t)written;
		memmove(relay->typed, relay->typed + written, relay->typed_size);
	}
	if (polls[POLL_MASTER].revents & ~POLLOUT)
		copy_output(relay);
}

void relay_pause(struct relay *relay)
{
	for (int i = 0; i < DRAIN_READS_MAX && relay->master >= 0 && copy_output(relay); i++)
		;
	if (relay->raw)
		tcsetattr(STDIN_FILENO, TCSADRAIN, &relay->saved);
	relay->raw = false;
	relay->foreground = false;
}
