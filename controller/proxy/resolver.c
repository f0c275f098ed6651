/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/resolver.h"

#include "controller/proxy/loop.h"
#include "policy-compiler/address.h"

#include <ares.h>
#include <netdb.h>
#include <resolv.h>
#include <strings.h>
#include <sys/stat.h>
#include <uthash.h>
#include <utlist.h>

#define REMEMBERED_NAMES_MAX 4096
#define REMEMBERED_SECONDS_MAX 30

struct resolved_name {
	struct resolution resolution;
	bool pending;
	unsigned int lifetime_seconds;
	struct lookup *lookups;
	struct task answer;
	struct event expiry;
	UT_hash_handle hh;
	char text[];
};

struct watched_socket {
	int fd;
	struct event event;
	UT_hash_handle hh;
};

static ares_channel channel, hosts_file;
static struct ares_options host_options;
static struct stat configuration;
static unsigned int pending_count;
static struct event retry_timer;
static struct watched_socket *sockets;
static struct resolved_name *names;

static void arm_retry_timer(void)
{
	struct timeval delay;

	if (ares_timeout(channel, NULL, &delay))
		event_add(&retry_timer, &delay);
}

static void on_activity(int fd, short events, UNUSED void *context)
{
	ares_process_fd(channel, events & EV_READ ? fd : ARES_SOCKET_BAD,
			events & EV_WRITE ? fd : ARES_SOCKET_BAD);
	arm_retry_timer();
}

static void on_socket_state(UNUSED void *context, ares_socket_t fd, int readable, int writable)
{
	struct watched_socket *watched;

	HASH_FIND_INT(sockets, &fd, watched);
	if (watched) {
		event_del(&watched->event);
		HASH_DEL(sockets, watched);
		loop_free_later(watched);
	}
	if (!readable && !writable)
		return;

	watched = NEW(struct watched_socket);
	watched->fd = fd;
	event_assign(&watched->event, loop_events, fd,
		     (short)(EV_PERSIST | (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0)),
		     on_activity, NULL);
	event_add(&watched->event, NULL);
	HASH_ADD_INT(sockets, fd, watched);
}

/* A laptop changes networks. Queries in flight finish under the old settings first. */
static int follow_configuration(void)
{
	struct ares_options options = { .sock_state_cb = on_socket_state, .tries = RES_DFLRETRY };
	struct stat now = {};
	ares_channel fresh;
	int mask;

	stat(_PATH_RESCONF, &now);
	if (channel && (pending_count ||
			(now.st_ino == configuration.st_ino &&
			 memcmp(&now.st_ctim, &configuration.st_ctim, sizeof(now.st_ctim)) == 0)))
		return 0;
	/*
	 * c-ares ignores `options attempts`, and by itself waits 75 s for a server that drops AAAA
	 * queries before it gives the A records. With the C library's count that is 15 s.
	 */
	if (ares_init_options(&fresh, &options, ARES_OPT_SOCK_STATE_CB | ARES_OPT_TRIES))
		return -EIO;

	if (channel) {
		ares_destroy_options(&host_options);
		ares_destroy(channel);
	}
	channel = fresh;
	configuration = now;
	host_options = (struct ares_options){};
	ares_save_options(channel, &host_options, &mask);
	return 0;
}

int resolver_init(void)
{
	char file_only[] = "f";

	evtimer_assign(&retry_timer, loop_events, on_activity, NULL);
	if (ares_library_init(ARES_LIB_INIT_ALL) ||
	    ares_init_options(&hosts_file, &(struct ares_options){ .lookups = file_only },
			      ARES_OPT_LOOKUPS))
		return -EIO;
	return follow_configuration();
}

static void forget(UNUSED int fd, UNUSED short events, void *context)
{
	struct resolved_name *name = context;

	if (name->answer.prev) {
		name->lifetime_seconds = 0;
		return;
	}
	event_del(&name->expiry);
	HASH_DEL(names, name);
	free(name);
}

static void answer(struct task *task)
{
	struct resolved_name *name = CONTAINER_OF(task, struct resolved_name, answer);

	while (name->lookups) {
		struct lookup *lookup = name->lookups;

		resolver_cancel(lookup);
		lookup->done(lookup, &name->resolution);
	}
	if (name->lifetime_seconds == 0)
		forget(-1, 0, name);
}

static const struct ares_addrinfo_node *next_of(const struct ares_addrinfo_node *node, int family)
{
	while (node && node->ai_family != family)
		node = node->ai_next;
	return node;
}

static void take_addresses(struct resolved_name *name, const struct ares_addrinfo *found)
{
	const struct ares_addrinfo_node *four = next_of(found->nodes, AF_INET);
	const struct ares_addrinfo_node *six = next_of(found->nodes, AF_INET6);
	struct resolution *resolution = &name->resolution;
	int seconds = REMEMBERED_SECONDS_MAX;

	while ((four || six) && resolution->count < RESOLVED_ADDRESSES_MAX) {
		const struct ares_addrinfo_node **node =
			four && (!six || resolution->count % 2 == 0) ? &four : &six;
		const void *address = (*node)->ai_addr;

		resolution->addresses[resolution->count++] =
			node == &four
				? address_from_ipv4(((const struct sockaddr_in *)address)->sin_addr)
				: ((const struct sockaddr_in6 *)address)->sin6_addr;
		seconds = MIN(seconds, (*node)->ai_ttl);
		*node = next_of((*node)->ai_next, (*node)->ai_family);
	}
	/* An address's TTL says nothing of the aliases that led to it. */
	for (const struct ares_addrinfo_cname *alias = found->cnames; alias; alias = alias->next)
		seconds = MIN(seconds, alias->ttl);
	if (resolution->count && HASH_COUNT(names) <= REMEMBERED_NAMES_MAX)
		name->lifetime_seconds = (unsigned int)MAX(seconds, 0);
}

static void on_resolved(void *context, int status, UNUSED int timeouts, struct ares_addrinfo *found)
{
	struct resolved_name *name = context;

	if (found) {
		take_addresses(name, found);
		ares_freeaddrinfo(found);
	}
	name->resolution.error = ares_strerror(status ?: ARES_ENODATA);
	name->pending = false;
	pending_count--;
	if (name->lifetime_seconds)
		timer_start(&name->expiry, SECONDS(name->lifetime_seconds));
	task_schedule(&name->answer);
}

static struct resolved_name *resolve(const char *host)
{
	const struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT,
						   .ai_family = AF_UNSPEC,
						   .ai_socktype = SOCK_STREAM };
	struct resolved_name *name = must(calloc(1, sizeof(*name) + strlen(host) + 1));

	memcpy(name->text, host, strlen(host) + 1);
	name->answer.run = answer;
	evtimer_assign(&name->expiry, loop_events, forget, name);
	HASH_ADD_STR(names, text, name);

	if (address_parse(host, &name->resolution.addresses[0]) == 0) {
		name->resolution.count = 1;
		return name;
	}
	follow_configuration();
	name->pending = true;
	pending_count++;
	ares_getaddrinfo(channel, host, NULL, &hints, on_resolved, name);
	arm_retry_timer();
	return name;
}

void resolver_lookup(struct lookup *lookup, const char *host,
		     void (*done)(struct lookup *lookup, const struct resolution *resolution))
{
	struct resolved_name *name;

	HASH_FIND_STR(names, host, name);
	lookup->done = done;
	lookup->name = name = name ?: resolve(host);
	DL_APPEND(name->lookups, lookup);
	if (!name->pending)
		task_schedule(&name->answer);
}

void resolver_cancel(struct lookup *lookup)
{
	struct resolved_name *name = MOVE(lookup->name);

	if (name)
		DL_DELETE(name->lookups, lookup);
}

struct listed_name {
	unsigned int index;
	char *name;
	bool found;
};

static void on_listed(void *context, int status, UNUSED int timeouts, struct hostent *entry)
{
	struct listed_name *listed = context;
	const char *name = status ? NULL : entry->h_name;

	for (unsigned int i = 0; name && i < listed->index; i++)
		name = entry->h_aliases[i];
	listed->found = name && host_name_normalise(name, strlen(name), listed->name) == 0;
}

bool resolver_listed_name(const struct in6_addr *address, unsigned int index,
			  char ret_name[HOST_NAME_LENGTH_MAX + 1])
{
	struct listed_name listed = { index, ret_name, false };

	/* With no server to ask, the answer comes before the call returns. */
	if (IN6_IS_ADDR_V4MAPPED(address))
		ares_gethostbyaddr(hosts_file, &address->s6_addr32[3], sizeof(struct in_addr),
				   AF_INET, on_listed, &listed);
	else
		ares_gethostbyaddr(hosts_file, address, sizeof(*address), AF_INET6, on_listed,
				   &listed);
	return listed.found;
}

size_t resolver_strip_search_domain(const char *name)
{
	size_t length = strlen(name), shortest = 0;

	follow_configuration();
	for (int i = 0; i < host_options.ndomains; i++) {
		const char *text = host_options.domains[i];
		char domain[HOST_NAME_LENGTH_MAX + 1];
		size_t stem;

		if (host_name_normalise(text, strlen(text), domain) || length <= strlen(domain) + 1)
			continue;
		stem = length - strlen(domain) - 1;
		if (name[stem] == '.' && streq(name + stem + 1, domain) &&
		    (!shortest || stem < shortest))
			shortest = stem;
	}
	return shortest;
}
