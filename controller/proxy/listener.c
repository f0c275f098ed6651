/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/listener.h"

#include "controller/proxy/authority.h"
#include "controller/proxy/command.h"
#include "controller/proxy/dns.h"
#include "controller/proxy/session.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <utlist.h>

#define QUERY_SIZE_MAX 4096
#define SIMPLEST_CONGESTION_CONTROL "reno"
#define OUT_OF_DESCRIPTORS_PAUSE_MILLISECONDS 100
/* Few enough that a flood of connections leaves time for those that are open. */
#define ACCEPTS_PER_TURN_MAX 16

struct listener {
	uint64_t netns;
	int fd; /* -1 once removed. */
	unsigned int references;
	struct event event, pause;
	struct listener *prev, *next;
};

struct datagram_asker {
	struct dns_asker asker;
	struct listener *listener;
	struct sockaddr_in6
		address; /* Or the smaller sockaddr_in, whose port lies in the same place. */
	socklen_t address_size;
};

static struct flow_maps flow_maps;
static struct listener *listeners;

void listeners_init(const struct flow_maps *maps)
{
	flow_maps = *maps;
}

static void listener_unref(struct listener *listener)
{
	if (--listener->references == 0)
		loop_free_later(listener);
}

/* The controller does not wait for the proxy to learn of a new sandbox, so the news may be unread.
 */
static struct tenant *tenant_of(const struct osbpf_flow *flow)
{
	if (!tenant_find(flow->origin.sandbox))
		commands_run();
	return tenant_find(flow->origin.sandbox);
}

static void serve(const struct listener *listener, int fd)
{
	struct osbpf_flow flow;
	struct tenant *tenant =
		flow_claim(&flow_maps, listener->netns, fd, &flow) ? NULL : tenant_of(&flow);

	if (!tenant)
		close(fd);
	else if (flow.origin.dialled.port == PORT_DNS && tenant_may_add_socket(tenant))
		dns_serve_stream(tenant, fd, &flow);
	else
		session_start(tenant, fd, &flow);
}

static void on_connection(UNUSED int fd, UNUSED short events, void *context)
{
	struct listener *listener = context;

	for (int i = 0; i < ACCEPTS_PER_TURN_MAX && listener->fd >= 0; i++) {
		int accepted = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

		if (accepted >= 0) {
			serve(listener, accepted);
			continue;
		}
		if (errno == EMFILE || errno == ENFILE) {
			event_del(&listener->event);
			timer_start(&listener->pause, OUT_OF_DESCRIPTORS_PAUSE_MILLISECONDS);
		}
		return;
	}
}

static void on_pause_over(UNUSED int fd, UNUSED short events, void *context)
{
	event_add(&((struct listener *)context)->event, NULL);
}

static void send_answer(struct dns_asker *asker, const uint8_t *packet, size_t size)
{
	struct datagram_asker *datagram = CONTAINER_OF(asker, struct datagram_asker, asker);

	if (packet && datagram->listener->fd >= 0)
		sendto(datagram->listener->fd, packet, size, 0, &datagram->address,
		       datagram->address_size);
	listener_unref(datagram->listener);
	free(datagram);
}

static void on_datagram(int fd, UNUSED short events, void *context)
{
	AUTO(free) struct datagram_asker *datagram = NEW(struct datagram_asker);
	struct listener *listener = context;
	uint8_t packet[QUERY_SIZE_MAX];
	struct osbpf_flow flow;
	struct tenant *tenant;
	ssize_t size;

	datagram->address_size = sizeof(datagram->address);
	size = recvfrom(fd, packet, sizeof(packet), 0, &datagram->address, &datagram->address_size);
	if (size < (ssize_t)sizeof(uint16_t) ||
	    flow_find_query(&flow_maps, listener->netns, ntohs(datagram->address.sin6_port),
			    (uint16_t)(packet[0] << CHAR_BIT | packet[1]), &flow) ||
	    !(tenant = tenant_of(&flow)) || listener->fd < 0)
		return;

	datagram->asker.answer = send_answer;
	datagram->listener = listener;
	listener->references++;
	dns_query(tenant, &flow, packet, (size_t)size, &MOVE(datagram)->asker);
}

void listener_add(uint64_t netns, int fd)
{
	struct listener *listener = NEW(struct listener);
	/* Accepted sockets inherit it, and only a stream socket takes it. */
	bool is_stream = setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) == 0;

	/* Loopback has no congestion to model, and pacing it costs timers. */
	setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, SIMPLEST_CONGESTION_CONTROL,
		   strlen(SIMPLEST_CONGESTION_CONTROL));
	fcntl(fd, F_SETFL, O_NONBLOCK);
	listener->netns = netns;
	listener->fd = fd;
	listener->references = 1;
	event_assign(&listener->event, loop_events, fd, EV_READ | EV_PERSIST,
		     is_stream ? on_connection : on_datagram, listener);
	evtimer_assign(&listener->pause, loop_events, on_pause_over, listener);
	event_add(&listener->event, NULL);
	DL_APPEND(listeners, listener);
}

void listeners_remove(uint64_t netns)
{
	struct listener *listener, *next;

	DL_FOREACH_SAFE(listeners, listener, next) {
		if (listener->netns != netns)
			continue;
		DL_DELETE(listeners, listener);
		event_del(&listener->event);
		event_del(&listener->pause);
		close(MOVE_FD(listener->fd));
		listener_unref(listener);
	}
}
