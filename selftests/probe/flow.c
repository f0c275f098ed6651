// SPDX-License-Identifier: Apache-2.0
/* Races a sender against a read, and sends without copying. */
#include "selftests/probe/probe.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/sendfile.h>

#define SENDS_EACH_SIDE 200

struct race {
	int socket;
	char buffer[64];
	atomic_int sends;
	atomic_bool read_is_done;
};

static void *send_throughout(void *context)
{
	struct race *race = context;

	for (int after = 0; after < SENDS_EACH_SIDE; after += race->read_is_done) {
		send(race->socket, race->buffer, sizeof(race->buffer), MSG_DONTWAIT);
		race->sends++;
	}
	return NULL;
}

/* send_while_reading FD PATH: one thread keeps sending the buffer that another reads PATH into. */
PROBE(send_while_reading, 2)
{
	struct race race = { .socket = probe_number(args[0]) };
	AUTO(close) int fd = -1;
	pthread_t sender;
	long size;

	memset(race.buffer, '.', sizeof(race.buffer));
	errno = pthread_create(&sender, NULL, send_throughout, &race);
	if (errno)
		return -1;
	while (race.sends < SENDS_EACH_SIDE)
		sched_yield();
	fd = open(args[1], O_RDONLY | O_CLOEXEC);
	size = fd < 0 ? -1 : read(fd, race.buffer, sizeof(race.buffer));
	race.read_is_done = true;
	pthread_join(sender, NULL);
	return size;
}

/* lend FD HOW PATH: sends 4 bytes by sendfile, splice or zerocopy; the first two, from PATH. */
PROBE(lend, 3)
{
	const int socket = probe_number(args[0]);
	AUTO(close) int file = open(args[2], O_RDONLY | O_CLOEXEC);
	AUTO(close) int from = -1;
	AUTO(close) int to = -1;
	int ends[2];

	if (streq(args[1], "sendfile"))
		return sendfile(socket, file, NULL, 4);
	if (streq(args[1], "zerocopy"))
		return send(socket, "ACGT", 4, MSG_ZEROCOPY);
	if (pipe(ends))
		return -1;
	from = ends[0];
	to = ends[1];
	return splice(file, NULL, to, NULL, 4, 0) < 0 ? -1 : splice(from, NULL, socket, NULL, 4, 0);
}
