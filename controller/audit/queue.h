/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The proxy's way to the log: a ring in a shared file, with one writer and one reader. Adding an
 * event is a copy, with no system call while the controller is draining; there is nothing to
 * flush, and what was added outlives either process. The controller believes nothing in it.
 */
#pragma once

#include "common/audit_event.h"

/* The ring's file and the eventfd that wakes the controller. */
#define AUDIT_QUEUE_FDS 2

struct audit_queue;

/*
 * The writer's end, for one thread. Takes both descriptors; call it before confining the process.
 * From then on the queue uses only write() on the eventfd, and clock_gettime().
 */
int audit_queue_attach(int fds[AUDIT_QUEUE_FDS], struct audit_queue **ret_queue);

/*
 * Copies the event, and never blocks; one that finds no room is counted as lost. Call it before
 * the workload can see the outcome, so that a later `osbpf logs` shows the event.
 */
void audit_queue_add(struct audit_queue *queue, const struct audit_event *event);

void audit_queue_free(struct audit_queue *queue);
DEFINE_AUTO(struct audit_queue *, audit_queue_free)

/* The reader's end of an empty file, or of a ring that an earlier reader left. Borrows the file. */
int audit_queue_open(int file_fd, struct audit_queue **ret_queue);

/*
 * Borrowed; signalled when the writer wants audit_queue_drain() called. Watch it edge-triggered
 * and never read it: the writer shares it, and could make a read block.
 */
int audit_queue_doorbell(const struct audit_queue *queue);

/* Hands over each waiting event, valid for the call, and each loss. Returns how many there were. */
size_t audit_queue_drain(struct audit_queue *queue, void (*take)(struct audit_event *, void *),
			 void *context);

/* Asks for the doorbell at the next event. False if one is already waiting. */
bool audit_queue_sleep(struct audit_queue *queue);
