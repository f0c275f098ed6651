// SPDX-License-Identifier: Apache-2.0
#include "controller/audit/queue.h"

#include "common/audit_wire.h"

#include <fcntl.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define CONTROL_SIZE (64U << 10) /* a whole number of pages on every architecture */
#define RING_SIZE (8U << 20)
#define FILE_SIZE (CONTROL_SIZE + RING_SIZE)
#define MAPPING_SIZE (FILE_SIZE + RING_SIZE)
#define CACHE_LINE 64

/* A reader that is not asleep is still woken each time this much has been written. */
#define WAKE_INTERVAL (RING_SIZE / 8)
/* Above this, each sandbox gets only its share: a flood cannot crowd out another's events. */
#define CROWDED (RING_SIZE / 2)
#define CROWDED_SHARE (64U << 10)
#define SANDBOX_SLOTS 256
/* How long the writer may take between reading the clock and publishing the event. */
#define PUBLISH_DELAY_MAX (10 * AUDIT_SECOND)

struct control {
	alignas(CACHE_LINE) _Atomic uint64_t head;
	alignas(CACHE_LINE) _Atomic uint64_t tail;
	_Atomic bool asleep;
	/* sandbox << 32 | count. The last slot takes losses whose own slot another sandbox has. */
	alignas(CACHE_LINE) _Atomic uint64_t lost[SANDBOX_SLOTS + 1];
};
_Static_assert(sizeof(struct control) <= CONTROL_SIZE, "the control area fits");

struct audit_queue {
	struct control *control;
	/* Mapped twice in a row, so that no event wraps. */
	char *ring;
	int doorbell;
	/* This end's own head or tail; the shared copy is only for the other end. */
	uint64_t position;
	union {
		struct {
			bool crowded;
			/* Bytes since it became crowded, by sandbox and whether a violation. */
			uint32_t shares[SANDBOX_SLOTS][2];
		};
		struct {
			uint64_t drained_ns;
			char texts[AUDIT_WIRE_MAX];
		};
	};
};

static int queue_map(int file_fd, struct audit_queue **ret_queue)
{
	AUTO(audit_queue_free) struct audit_queue *queue = calloc(1, sizeof(*queue));
	void *area;

	if (!queue)
		return -ENOMEM;
	queue->doorbell = -1;
	area = mmap(NULL, MAPPING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file_fd, 0);
	if (area == MAP_FAILED)
		return -errno;
	queue->control = area;
	queue->ring = (char *)area + CONTROL_SIZE;
	if (mmap(queue->ring + RING_SIZE, RING_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		 file_fd, CONTROL_SIZE) == MAP_FAILED)
		return -errno;
	/* Reading ahead would fill megabytes of page cache at the first event. */
	madvise(area, MAPPING_SIZE, MADV_RANDOM);
	*ret_queue = MOVE(queue);
	return 0;
}

void audit_queue_free(struct audit_queue *queue)
{
	if (!queue)
		return;
	if (queue->control)
		munmap(queue->control, MAPPING_SIZE);
	if (queue->doorbell >= 0)
		close(queue->doorbell);
	free(queue);
}

int audit_queue_attach(int fds[AUDIT_QUEUE_FDS], struct audit_queue **ret_queue)
{
	/* Closed, so that a subverted writer cannot shrink the file under the reader. */
	AUTO(close) int file_fd = MOVE_FD(fds[0]);
	AUTO(close) int doorbell = MOVE_FD(fds[1]);
	int err = queue_map(file_fd, ret_queue);

	if (err)
		return err;
	(*ret_queue)->doorbell = MOVE_FD(doorbell);
	(*ret_queue)->position = atomic_load(&(*ret_queue)->control->head);
	return 0;
}

static bool has_room(struct audit_queue *queue, const struct audit_event *event, size_t size)
{
	uint64_t used = queue->position - atomic_load(&queue->control->tail);
	uint32_t *share;

	if (used < CROWDED) {
		queue->crowded = false;
		return true;
	}
	if (!queue->crowded)
		memset(queue->shares, 0, sizeof(queue->shares));
	queue->crowded = true;

	share = &queue->shares[event->sandbox % SANDBOX_SLOTS][audit_is_violation(event)];
	if (*share + size > CROWDED_SHARE || used + size > RING_SIZE)
		return false;
	*share += (uint32_t)size;
	return true;
}

static void count_loss(struct control *control, uint32_t sandbox)
{
	_Atomic uint64_t *slot = &control->lost[sandbox % SANDBOX_SLOTS];
	uint64_t old = atomic_load(slot);

	do {
		if (old && old >> 32 != sandbox) {
			atomic_fetch_add(&control->lost[SANDBOX_SLOTS], 1);
			return;
		}
	} while (!atomic_compare_exchange_weak(slot, &old, (old ?: (uint64_t)sandbox << 32) + 1));
}

void audit_queue_add(struct audit_queue *queue, const struct audit_event *event)
{
	struct audit_wire header = audit_wire_header(event);
	size_t size = audit_wire_size(&header);
	struct control *control = queue->control;
	uint64_t start = queue->position;

	if (size && has_room(queue, event, size)) {
		audit_wire_write(queue->ring + start % RING_SIZE, &header, event);
		queue->position += size;
		/* Sequentially consistent, against audit_queue_sleep(): one of us sees the other.
		 */
		atomic_store(&control->head, queue->position);
	} else {
		count_loss(control, event->sandbox);
	}

	if ((atomic_load(&control->asleep) && atomic_exchange(&control->asleep, false)) ||
	    start / WAKE_INTERVAL != queue->position / WAKE_INTERVAL)
		eventfd_write(queue->doorbell, 1);
}

int audit_queue_open(int file_fd, struct audit_queue **ret_queue)
{
	AUTO(audit_queue_free) struct audit_queue *queue = NULL;
	struct stat status;
	int err;

	if (fstat(file_fd, &status))
		return -errno;
	/* With its blocks reserved, a full disk cannot fault either end. */
	err = -posix_fallocate(file_fd, 0, FILE_SIZE);
	if (err)
		return err;
	err = queue_map(file_fd, &queue);
	if (err)
		return err;
	queue->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (queue->doorbell < 0)
		return -errno;

	queue->position = atomic_load(&queue->control->tail);
	queue->drained_ns = status.st_size ? PUBLISH_DELAY_MAX : audit_now();
	*ret_queue = MOVE(queue);
	return 0;
}

int audit_queue_doorbell(const struct audit_queue *queue)
{
	return queue->doorbell;
}

/* Copies the next event out before looking at it, since the writer can still change the ring. */
static bool read_event(struct audit_queue *queue, uint64_t head, struct audit_event *ret_event)
{
	const char *start = queue->ring + queue->position % RING_SIZE;
	uint64_t waiting = head - queue->position;
	struct audit_wire header;
	size_t size;

	memcpy(&header, start, sizeof(header));
	atomic_signal_fence(memory_order_seq_cst);
	size = audit_wire_size(&header);
	if (!size || size > waiting || waiting > RING_SIZE)
		return false;
	memcpy(queue->texts, start + sizeof(header), size - sizeof(header));
	queue->position += size;
	*ret_event = audit_wire_read(&header, queue->texts);
	return true;
}

static size_t drain_losses(struct control *control, void (*take)(struct audit_event *, void *),
			   void *context)
{
	size_t taken = 0;

	for (size_t i = 0; i < ARRAY_SIZE(control->lost); i++) {
		struct audit_event event;
		uint64_t slot;

		if (!atomic_load_explicit(&control->lost[i], memory_order_relaxed))
			continue;
		slot = atomic_exchange(&control->lost[i], 0);
		event = audit_lost_event(slot >> 32, (uint32_t)slot, "the proxy's queue was full");
		event.origin = AUDIT_ORIGIN_PROXY;
		take(&event, context);
		taken++;
	}
	return taken;
}

size_t audit_queue_drain(struct audit_queue *queue, void (*take)(struct audit_event *, void *),
			 void *context)
{
	uint64_t head = atomic_load(&queue->control->head);
	uint64_t now = audit_now(), earliest = queue->drained_ns - PUBLISH_DELAY_MAX;
	size_t taken = 0;

	for (; queue->position != head; taken++) {
		struct audit_event event;

		if (!read_event(queue, head, &event)) {
			queue->position = head;
			event = audit_lost_event(0, 1, "the proxy's queue was malformed");
		} else if (!audit_is_network(event.kind)) {
			/* The writer may not speak for the kernel or the controller. */
			event = audit_lost_event(0, 1, "the proxy sent an event of a foreign kind");
		}
		event.origin = AUDIT_ORIGIN_PROXY;
		event.time_ns = MIN(MAX(event.time_ns, earliest), now);
		take(&event, context);
	}
	if (taken)
		atomic_store(&queue->control->tail, queue->position);
	queue->drained_ns = MAX(now, PUBLISH_DELAY_MAX);
	return taken + drain_losses(queue->control, take, context);
}

bool audit_queue_sleep(struct audit_queue *queue)
{
	atomic_store(&queue->control->asleep, true);
	return atomic_load(&queue->control->head) == queue->position;
}
