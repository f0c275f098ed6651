// SPDX-License-Identifier: Apache-2.0
/*
 * A DNS query is answered once, in a packet that libresolv can read, and never with a real address.
 * The input is the size of each piece, then queries as TCP frames them. The first is a datagram
 * too.
 */
#include "controller/proxy/dns.h"
#include "selftests/fuzz/world.h"

#include <resolv.h>

static struct image *image;
static struct input asked;
static unsigned int answers;
static struct peer_socket client;

int LLVMFuzzerInitialize(UNUSED int *argc, UNUSED char ***argv)
{
	setenv("LOCALDOMAIN", "corp.example", true);
	world_start_proxy();
	/* None is direct, so no name is ever resolved. */
	image = compile_endpoints(
		"{host: api.example, port: 443}, {host: '*.cdn.example', port: 443}", "");
	return 0;
}

static void check_answer(struct input query, struct input answer)
{
	ns_msg message;
	ns_rr record;

	require(answer.size >= NS_HFIXEDSZ && answer.size <= NS_PACKETSZ + NS_MAXCDNAME);
	require(query.size >= NS_HFIXEDSZ && memcmp(answer.data, query.data, NS_INT16SZ) == 0);
	require(ns_initparse((const uint8_t *)answer.data, (int)answer.size, &message) == 0);
	require(ns_msg_getflag(message, ns_f_qr) && ns_msg_count(message, ns_s_an) <= 1);
	if (ns_msg_count(message, ns_s_an)) {
		uint32_t address;

		require(ns_parserr(&message, ns_s_an, 0, &record) == 0);
		require(ns_rr_type(record) == ns_t_a && ns_rr_rdlen(record) == NS_INADDRSZ);
		address = ns_get32(ns_rr_rdata(record));
		reached_if(address == SYNTHETIC_ADDRESS, "address");
		require(address == SYNTHETIC_ADDRESS ||
			(address == INADDR_LOOPBACK && strcasestr(record.name, "localhost")));
	}
}

static void on_answer(UNUSED struct dns_asker *asker, const uint8_t *packet, size_t size)
{
	answers++;
	if (packet)
		check_answer(asked, INPUT(packet, size));
}

static bool collect(void)
{
	return peer_pump(&client);
}

static struct input take_message(struct input *messages)
{
	return input_take(messages, input_number(messages, NS_INT16SZ));
}

static void ask_over_tcp(struct input queries, size_t piece_size, const struct osbpf_flow *flow)
{
	int ends[2];

	require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	dns_serve_stream(tenant_find(TENANT), ends[0], flow);
	peer_open(&client, ends[1], NULL);
	for (struct input unsent = queries; unsent.size;) {
		struct input piece = input_take(&unsent, piece_size);

		buffer_append(&client.sent, piece.data, piece.size);
		peer_pump(&client);
		proxy_fixture_turn();
	}
	peer_end_stream(&client);
	world_settle(collect);
	for (struct input rest = INPUT(client.received.data, client.received.length); rest.size;) {
		struct input query = take_message(&queries);

		check_answer(query, take_message(&rest));
	}
	peer_clear(&client);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct osbpf_flow flow = proxy_fixture_flow("");
	struct input input = INPUT(data, size), first;
	size_t piece_size = input_byte(&input) ?: 1;

	tenant_set(TENANT, &(struct tenant_policy){ .image = image_ref(image) });
	first = input;
	asked = take_message(&first);
	answers = 0;
	dns_query(tenant_find(TENANT), &flow, (const uint8_t *)asked.data, asked.size,
		  &(struct dns_asker){ on_answer });
	ask_over_tcp(input, piece_size, &flow);
	require(answers == 1 && tenant_find(TENANT)->queries == 0);
	proxy_fixture_assert_released(TENANT);
	return 0;
}
