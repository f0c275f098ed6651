/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/dns.h"

#include "controller/proxy/authority.h"
#include "controller/proxy/log.h"
#include "controller/proxy/process.h"
#include "controller/proxy/protocol.h"
#include "controller/proxy/question.h"
#include "controller/proxy/resolver.h"
#include "controller/proxy/session.h"

#include <ldns/ldns.h>

/* Short, because the address of a name that is not in use may be given to another. */
#define ANSWER_TTL_SECONDS 5
#define EDNS_PACKET_SIZE 1232

struct query {
	struct tenant *tenant;
	struct dns_asker *asker;
	ldns_pkt *packet;
	char name[HOST_NAME_LENGTH_MAX + 1];
	bool must_exist;
	struct lookup lookup;
	struct question question;
};

static ldns_rr *question_of(const struct query *query)
{
	return ldns_rr_list_rr(ldns_pkt_question(query->packet), 0);
}

static void add_address(ldns_pkt *reply, const ldns_rr *question, uint32_t address)
{
	ldns_rr *record = must(ldns_rr_clone(question));

	ldns_rr_set_question(record, false);
	ldns_rr_set_ttl(record, ANSWER_TTL_SECONDS);
	ldns_rr_push_rdf(record, must(ldns_native2rdf_int32(LDNS_RDF_TYPE_A, address)));
	ldns_pkt_push_rr(reply, LDNS_SECTION_ANSWER, record);
}

/* The address is in host byte order; 0 for none. Frees the query. */
static void reply_with(struct query *query, ldns_pkt_rcode code, uint32_t address)
{
	ldns_pkt *reply = must(ldns_pkt_new());
	AUTO(free) uint8_t *wire = NULL;
	size_t size = 0;

	ldns_pkt_set_id(reply, ldns_pkt_id(query->packet));
	ldns_pkt_set_opcode(reply, ldns_pkt_get_opcode(query->packet));
	ldns_pkt_set_qr(reply, true);
	ldns_pkt_set_rd(reply, ldns_pkt_rd(query->packet));
	ldns_pkt_set_ra(reply, true);
	ldns_pkt_set_rcode(reply, code);
	if (ldns_pkt_edns(query->packet))
		ldns_pkt_set_edns_udp_size(reply, EDNS_PACKET_SIZE);
	if (question_of(query))
		ldns_pkt_push_rr(reply, LDNS_SECTION_QUESTION,
				 must(ldns_rr_clone(question_of(query))));
	if (address)
		add_address(reply, question_of(query), address);
	ldns_pkt2wire(&wire, reply, &size);
	query->asker->answer(query->asker, wire, size);

	ldns_pkt_free(reply);
	ldns_pkt_free(query->packet);
	query->tenant->queries--;
	tenant_unref(query->tenant);
	free(query);
}

static void on_address(struct question *question, const json_t *answer)
{
	uint32_t address = (uint32_t)json_get_integer(answer, "address");

	reply_with(CONTAINER_OF(question, struct query, question),
		   address ? LDNS_RCODE_NOERROR : LDNS_RCODE_SERVFAIL, address);
}

static void ask_for_address(struct query *query, json_t *targets)
{
	question_ask(&query->question,
		     json_pack("{ss sI ss so*}", "type", "name", "sandbox",
			       (json_int_t)query->tenant->id, "host", query->name, "targets",
			       targets),
		     on_address);
}

/*
 * The kernel connects a `protocol: tcp` endpoint straight to these. Given none, it sends the
 * connection to the proxy, which logs what is wrong with the name.
 */
static json_t *direct_targets(const struct query *query, const struct resolution *resolution)
{
	const struct image *image = query->tenant->policy.image;
	AUTO(json_decref) json_t *targets = must(json_array());
	char text[ADDRESS_TEXT_MAX];

	for (unsigned int i = 0; i < resolution->count; i++) {
		if (!image ||
		    !evaluate_direct_address(image, query->name, &resolution->addresses[i]))
			return NULL;
		if (i < PROXY_NAME_TARGETS_MAX)
			json_array_append_new(targets, json_string(address_text(
							       &resolution->addresses[i], text)));
	}
	return MOVE(targets);
}

static void on_resolved(struct lookup *lookup, const struct resolution *resolution)
{
	struct query *query = CONTAINER_OF(lookup, struct query, lookup);

	if (query->must_exist && resolution->count == 0)
		reply_with(query, LDNS_RCODE_NXDOMAIN, 0);
	else
		ask_for_address(query,
				query->must_exist ? NULL : direct_targets(query, resolution));
}

/* With no reason, it is that a flow rule has closed the name. */
static void log_refusal(const struct tenant *tenant, const struct osbpf_flow *flow,
			const char *name, const char *reason)
{
	char ancestors[OSBPF_CHAIN_SIZE];
	struct audit_event event = {
		.sandbox = tenant->id,
		.kind = AUDIT_KIND_DNS,
		.verdict = flow->origin.flags & OSBPF_BINDING_AUDIT ? AUDIT_VERDICT_AUDITED
								    : AUDIT_VERDICT_DENIED,
		.pid = flow->origin.pid,
		.binary = audit_string(process_binary(&flow->chain)),
		.ancestors = audit_bytes(ancestors,
					 process_paths(&flow->chain, OSBPF_CHAIN_REAL, ancestors)),
		.target = audit_string(name),
		.reason = audit_string(reason),
	};

	if (!reason) {
		struct decision decision = evaluate_closed(tenant->policy.image, tenant->marks);

		event.flags = session_denial_flags(&decision);
		event.rule = audit_string(decision.rule);
		event.reason = audit_string(policy_reason_text(decision.reason));
	}
	proxy_log(&event);
}

static bool allows_stem(const struct query *query, size_t length)
{
	char stem[HOST_NAME_LENGTH_MAX + 1];

	*(char *)mempcpy(stem, query->name, length) = '\0';
	return evaluate_name(query->tenant->policy.image, stem) != NAME_REFUSED;
}

/* Also true for a search domain that only the asker's own resolv.conf has, as in a container. */
static bool extends_allowed_name(const struct query *query)
{
	for (const char *dot = query->name; (dot = strchr(dot + 1, '.'));)
		if (allows_stem(query, (size_t)(dot - query->name)))
			return true;
	return false;
}

/*
 * A refused name gets an address, so that the denial of the connection can name it. But that
 * would end a resolver's walk through its search domains before it came to the name as written.
 */
static void answer_refused(struct query *query, const struct osbpf_flow *flow, ldns_rr_type type)
{
	size_t stem_length = resolver_strip_search_domain(query->name);
	bool is_closed = allows_stem(query, strlen(query->name));
	bool is_search = !is_closed && (stem_length || extends_allowed_name(query));

	if (type != LDNS_RR_TYPE_AAAA && !(stem_length && allows_stem(query, stem_length)))
		log_refusal(query->tenant, flow, query->name,
			    is_closed ? NULL : "no endpoint has this name");

	query->must_exist = is_search && flow->origin.flags & OSBPF_BINDING_AUDIT;
	if (is_search && !query->must_exist)
		reply_with(query, LDNS_RCODE_NXDOMAIN, 0);
	else if (type != LDNS_RR_TYPE_A)
		reply_with(query, LDNS_RCODE_NOERROR, 0);
	else if (query->must_exist)
		resolver_lookup(&query->lookup, query->name, on_resolved);
	else
		ask_for_address(query, NULL);
}

static bool is_in_zone(const char *name, const char *zone)
{
	const char *last_dot = strrchr(name, '.');

	return streq(last_dot ? last_dot + 1 : name, zone);
}

static void answer_question(struct query *query, const struct osbpf_flow *flow)
{
	AUTO(free) char *text = must(ldns_rdf2str(ldns_rr_owner(question_of(query))));
	ldns_rr_type type = ldns_rr_get_type(question_of(query));
	enum name_use use;

	if (host_name_normalise(text, strlen(text), query->name)) {
		log_refusal(query->tenant, flow, text, "not a host name");
		reply_with(query, LDNS_RCODE_NXDOMAIN, 0);
		return;
	}
	use = evaluate_name_marked(query->tenant->policy.image, query->name, query->tenant->marks);

	if (is_in_zone(query->name, "localhost"))
		reply_with(query, LDNS_RCODE_NOERROR, type == LDNS_RR_TYPE_A ? INADDR_LOOPBACK : 0);
	else if (type == LDNS_RR_TYPE_PTR && is_in_zone(query->name, "arpa"))
		reply_with(query, LDNS_RCODE_NXDOMAIN, 0);
	else if (use == NAME_REFUSED)
		answer_refused(query, flow, type);
	else if (type != LDNS_RR_TYPE_A)
		reply_with(query, LDNS_RCODE_NOERROR, 0);
	else if (use == NAME_DIRECT &&
		 !evaluate_is_diverted(query->tenant->policy.image, query->name))
		resolver_lookup(&query->lookup, query->name, on_resolved);
	else
		ask_for_address(query, NULL);
}

void dns_query(struct tenant *tenant, const struct osbpf_flow *flow, const uint8_t *packet,
	       size_t size, struct dns_asker *asker)
{
	ldns_pkt *parsed = NULL;
	struct query *query;

	tenant_follow_marks(tenant);
	if (tenant->policy.quarantined) {
		asker->answer(asker, NULL, 0);
		return;
	}
	if (ldns_wire2pkt(&parsed, packet, size) != LDNS_STATUS_OK) {
		log_refusal(tenant, flow, "", "not a DNS query");
		asker->answer(asker, NULL, 0);
		return;
	}

	query = NEW(struct query);
	query->tenant = tenant_ref(tenant);
	query->asker = asker;
	query->packet = parsed;
	if (++tenant->queries > SANDBOX_QUERIES_MAX) {
		log_refusal(tenant, flow, "", "the sandbox has too many queries in flight");
		reply_with(query, LDNS_RCODE_SERVFAIL, 0);
	} else if (ldns_pkt_qr(parsed) || ldns_pkt_qdcount(parsed) != 1) {
		reply_with(query, LDNS_RCODE_FORMERR, 0);
	} else if (ldns_pkt_get_opcode(parsed) != LDNS_PACKET_QUERY ||
		   ldns_rr_get_class(question_of(query)) != LDNS_RR_CLASS_IN) {
		reply_with(query, LDNS_RCODE_NOTIMPL, 0);
	} else {
		answer_question(query, flow);
	}
}
