// SPDX-License-Identifier: Apache-2.0
#include "policy-compiler/fleet.h"

#include "common/text.h"
#include "policy-compiler/explore.h"
#include "policy-compiler/prove.h"

#define BIT(index) (1ULL << (index))

struct link {
	uint32_t from, to;
	uint32_t closed_by; /* marks of `from` that shut it */
};

/* A path or a destination, and the members of the group that have it. */
struct resource {
	const char *text;
	uint64_t holders;
	uint64_t confined; /* those whose every channel shuts once they have read it */
};

struct resources {
	VECTOR(struct resource) list;
	struct interner holders;
};

struct fleet {
	const struct fleet_member *members;
	json_t *report;
	struct arena arena;
	VECTOR(struct link) links;
	word_vector leaders; /* a union-find forest */
	uint64_t steps;
};

struct group {
	struct fleet *fleet;
	uint32_t members[FLEET_GROUP_MAX];
	uint32_t count;
	uint64_t reaches[FLEET_GROUP_MAX]; /* where each member's data can get to */
	struct resources paths, destinations;
};

static const char *host_path(struct arena *arena, const struct image *image, const char *inside)
{
	for (uint32_t i = image->mount_count; i--;)
		if (path_within(inside, image_text(image, image->mounts[i].inside)))
			return path_move(arena, inside, image_text(image, image->mounts[i].inside),
					 image_text(image, image->mounts[i].host));
	return inside;
}

/* What a sandbox may do with a path, over all the names that it has for it. */
struct use {
	enum file_access access;
	uint32_t marks;		  /* that reading sets by every name */
	uint32_t write_closed_by; /* marks that close writing by every name */
};

static const struct use no_use = { FILE_DENY, UINT32_MAX, UINT32_MAX };

static struct use add_name(struct use use, const struct image *image, const char *path)
{
	const struct image_file *rule = evaluate_file_rule(image, path);

	if (!rule || rule->flags & FILE_PRIVATE || rule->access == FILE_DENY)
		return use;
	return (struct use){
		use.access == FILE_WRITE ? use.access : rule->access,
		use.marks & rule->marks,
		use.write_closed_by &
			(rule->access == FILE_WRITE ? rule->write_closed_by : UINT32_MAX),
	};
}

static struct use use_of(struct arena *arena, const struct image *image, const char *path)
{
	struct use use =
		streq(host_path(arena, image, path), path) ? add_name(no_use, image, path) : no_use;

	for (uint32_t i = 0; i < image->mount_count; i++) {
		const char *host = image_text(image, image->mounts[i].host);

		if (path_within(path, host))
			use = add_name(use, image,
				       path_move(arena, path, host,
						 image_text(image, image->mounts[i].inside)));
	}
	return use;
}

/* The host's paths at which the sandbox's access may change. Devices hold no data to pass on. */
static void list_paths(struct arena *arena, const struct image *image, text_vector *paths)
{
	for (uint32_t i = 0; i < image->file_count; i++) {
		const char *path = image_text(image, image->files[i].path);

		if (image->files[i].origin <= FILE_FROM_WORKDIR && !path_within(path, "/proc") &&
		    (!path_within(path, "/dev") || path_within(path, "/dev/shm")))
			vector_push(paths, host_path(arena, image, path));
	}
	for (uint32_t i = 0; i < image->mount_count; i++)
		vector_push(paths, image_text(image, image->mounts[i].host));
}

/* Reports the flow rules that leave this way out open, and strikes them from the link. */
static void report_marked(struct fleet *fleet, struct link *link, const char *path,
			  uint32_t closed_by)
{
	const struct fleet_member *writer = &fleet->members[link->from];

	for (uint32_t i = 0; i < writer->image->flow_count; i++)
		if (link->closed_by & ~closed_by & 1U << i)
			json_append(fleet->report, "marked",
				    json_pack("{s:o,s:o,s:o,s:o}", "writer",
					      text_to_json(writer->name), "flow",
					      text_to_json(image_text(writer->image,
								      writer->image->flows[i].key)),
					      "path", text_to_json(path), "reader",
					      text_to_json(fleet->members[link->to].name)));
	link->closed_by &= closed_by;
}

static const char *shared_path(struct fleet *fleet, struct arena *arena, struct link *link)
{
	const struct image *writer = fleet->members[link->from].image,
			   *reader = fleet->members[link->to].image;
	AUTO(free) text_vector paths = { 0 };
	const char *first = NULL;

	list_paths(arena, writer, &paths);
	list_paths(arena, reader, &paths);
	VECTOR_FOREACH(path, &paths) {
		struct use use = use_of(arena, writer, *path);

		if (use.access != FILE_WRITE || use_of(arena, reader, *path).access == FILE_DENY)
			continue;
		first = first ?: *path;
		report_marked(fleet, link, *path, use.write_closed_by);
	}
	return first;
}

/* One that the client may connect to, and that the other may connect to as well, or bind. */
static const char *shared_socket(struct arena *arena, const struct image *client,
				 const struct image *other)
{
	for (uint32_t i = 0; i < client->socket_count; i++) {
		const char *path = image_text(client, client->sockets[i].path);

		if (*path == '@' || evaluate_unix_socket(other, path).verdict == POLICY_ALLOW ||
		    use_of(arena, other, host_path(arena, client, path)).access == FILE_WRITE)
			return path;
		for (uint32_t j = 0; j < other->file_count; j++)
			if (path_within(image_text(other, other->files[j].path), path) &&
			    add_name(no_use, other, image_text(other, other->files[j].path))
					    .access == FILE_WRITE)
				return image_text(other, other->files[j].path);
	}
	return NULL;
}

static bool dials_locally(const struct image *image, uint32_t port)
{
	for (uint32_t i = 0; i < image->endpoint_count; i++)
		if (image->endpoints[i].reach == REACH_LOOPBACK &&
		    image->rules[image->endpoints[i].rule].binaries.count &&
		    image_words_have(image, image->endpoints[i].ports, port))
			return true;
	return false;
}

static const char *shared_port(struct arena *arena, const struct image *client,
			       const struct image *server)
{
	SPAN_FOREACH(port, server->words, server->settings->listen_ports)
		if (dials_locally(client, *port))
			return arena_format(arena, "%u", *port);
	return NULL;
}

static uint32_t leader_of(struct fleet *fleet, uint32_t member)
{
	uint32_t *leaders = fleet->leaders.items;

	for (; leaders[member] != member; member = leaders[member])
		leaders[member] = leaders[leaders[member]];
	return member;
}

/* A connection carries data both ways; a file, from its writer only. */
static void find_channel(struct fleet *fleet, uint32_t from, uint32_t to)
{
	const struct image *a = fleet->members[from].image, *b = fleet->members[to].image;
	AUTO(arena_clear) struct arena arena = { 0 };
	struct link link = { from, to, UINT32_MAX };
	const char *path = shared_path(fleet, &arena, &link);
	const char *socket = shared_socket(&arena, a, b) ?: shared_socket(&arena, b, a);
	const char *port = shared_port(&arena, a, b) ?: shared_port(&arena, b, a);

	if (!path && !socket && !port)
		return;
	/* Some connections outlast a mark: those that a kept rule makes, or that the other side
	 * does. */
	if (socket || port)
		link.closed_by = 0;
	vector_push(&fleet->links, link);
	fleet->leaders.items[leader_of(fleet, from)] = leader_of(fleet, to);
	json_append(fleet->report, "channels",
		    json_pack("{s:o,s:o,s:s,s:o}", "from", text_to_json(fleet->members[from].name), "to",
			      text_to_json(fleet->members[to].name), "kind",
			      path ? "path" : socket ? "socket" : "port", "through",
			      text_to_json(path ?: socket ?: port)));
}

static const struct image *image_of(const struct group *group, uint32_t index)
{
	return group->fleet->members[group->members[index]].image;
}

static void add_resource(struct resources *resources, struct resource resource)
{
	uint64_t key[] = { resource.holders, resource.confined };
	uint32_t id;

	if (resource.holders && intern_new(&resources->holders, key, sizeof(key), &id))
		vector_push(&resources->list, resource);
}

static bool is_confined(const struct fleet *fleet, uint32_t member, uint32_t marks)
{
	if (!marks)
		return false;
	VECTOR_FOREACH(link, &fleet->links)
		if (link->from == member && !(link->closed_by & marks))
			return false;
	return true;
}

static void collect_paths(struct group *group)
{
	struct arena *arena = &group->fleet->arena;
	AUTO(free) text_vector paths = { 0 };

	for (uint32_t i = 0; i < group->count; i++)
		list_paths(arena, image_of(group, i), &paths);
	VECTOR_FOREACH(path, &paths) {
		struct resource resource = { .text = *path };

		for (uint32_t i = 0; i < group->count; i++) {
			struct use use = use_of(arena, image_of(group, i), *path);

			if (use.access == FILE_DENY)
				continue;
			resource.holders |= BIT(i);
			resource.confined |= is_confined(group->fleet, group->members[i], use.marks)
						     ? BIT(i)
						     : 0;
		}
		add_resource(&group->paths, resource);
	}
}

static struct span hosts_of(const struct image *image, const char *host)
{
	struct in6_addr address;

	return address_parse(host, &address) ? image_hosts_of_name(image, host)
					     : image_hosts_of_address(image, &address);
}

static bool is_within_group(const struct group *group, const struct image_endpoint *endpoint,
			    uint32_t port)
{
	for (uint32_t i = 0; endpoint->reach == REACH_LOOPBACK && i < group->count; i++)
		if (evaluate_listen(image_of(group, i), (uint16_t)port).verdict == POLICY_ALLOW)
			return true;
	return false;
}

static void collect_ports(struct group *group, const char *host)
{
	/* Each is a port times FLEET_GROUP_MAX, plus a member that has it. */
	AUTO(free) word_vector uses = { 0 };
	uint64_t senders = 0;

	vector_reserve(&uses, 1);

	for (uint32_t i = 0; i < group->count; i++) {
		const struct image *image = image_of(group, i);
		struct span hosts = hosts_of(image, host);

		SPAN_FOREACH(id, image->words, hosts) {
			SPAN_FOREACH(index, image->words, image->hosts[*id].endpoints) {
				const struct image_endpoint *endpoint = &image->endpoints[*index];

				SPAN_FOREACH(port, image->words, endpoint->ports)
					if (image->rules[endpoint->rule].binaries.count &&
					    !is_within_group(group, endpoint, *port))
						vector_push(&uses, *port * FLEET_GROUP_MAX + i);
			}
		}
	}
	uses.count = words_sort_unique(uses.items, uses.count);
	for (uint32_t i = 0; i < uses.count; i++) {
		uint32_t port = uses.items[i] / FLEET_GROUP_MAX;

		senders |= BIT(uses.items[i] % FLEET_GROUP_MAX);
		if (i + 1 == uses.count || uses.items[i + 1] / FLEET_GROUP_MAX != port)
			add_resource(&group->destinations,
				     (struct resource){ .text = arena_format(&group->fleet->arena,
									     strchr(host, ':')
										     ? "[%s]:%u"
										     : "%s:%u",
									     host, port),
							.holders = MOVE_LEAVING(senders, 0) });
	}
}

static bool collect_destinations(struct group *group)
{
	AUTO(free) track_vector tracks = { 0 };
	AUTO(free) text_vector names = { 0 };
	char text[ADDRESS_TEXT_MAX];

	for (uint32_t i = 0; i < group->count; i++)
		vector_push(&tracks,
			    (struct track){ image_of(group, i)->host_cells, AUTOMATON_START });
	if (!explore(&tracks, GRAMMAR_HOST, &group->fleet->steps, &group->fleet->arena, &names))
		return false;
	VECTOR_FOREACH(name, &names)
		collect_ports(group, *name);
	for (uint32_t i = 0; i < group->count; i++) {
		for (uint32_t j = 0; j < image_of(group, i)->prefix_count; j++) {
			const struct address_range *range = &image_of(group, i)->prefixes[j].range;
			struct address_range first = { range->first, ADDRESS_BITS };
			struct address_range past = { address_range_end(range), ADDRESS_BITS };

			collect_ports(group, address_range_format(&first, text));
			collect_ports(group, address_range_format(&past, text));
		}
	}
	return true;
}

static uint32_t index_in(const struct group *group, uint32_t member)
{
	uint32_t index = 0;

	while (index < group->count && group->members[index] != member)
		index++;
	return index;
}

static void close_reach(struct group *group)
{
	VECTOR_FOREACH(link, &group->fleet->links)
		if (index_in(group, link->from) < group->count)
			group->reaches[index_in(group, link->from)] |=
				BIT(index_in(group, link->to));
	for (uint32_t via = 0; via < group->count; via++)
		for (uint32_t from = 0; from < group->count; from++)
			if (group->reaches[from] & BIT(via))
				group->reaches[from] |= group->reaches[via];
}

/* Each pair is reported once, by striking it from `reaches`. */
static void report_flows(struct group *group, const struct resource *path,
			 const struct resource *destination)
{
	const struct fleet_member *members = group->fleet->members;

	for (uint32_t reader = 0; reader < group->count; reader++) {
		uint64_t senders = path->holders & ~path->confined & BIT(reader)
					   ? group->reaches[reader] & destination->holders
					   : 0;

		group->reaches[reader] &= ~senders;
		for (; senders; senders &= senders - 1)
			json_append(
				group->fleet->report, "findings",
				json_pack("{s:o,s:o,s:o,s:s}", "reader",
					  text_to_json(members[group->members[reader]].name),
					  "path", text_to_json(path->text), "sender",
					  text_to_json(
						  members[group->members[__builtin_ctzll(senders)]]
							  .name),
					  "destination", destination->text));
	}
}

static void group_clear_at_scope_end(struct group *group)
{
	free(group->paths.list.items);
	free(group->destinations.list.items);
	interner_clear(&group->paths.holders);
	interner_clear(&group->destinations.holders);
}

/* Returns whether the search was complete. */
static bool search_group(struct fleet *fleet, uint32_t leader)
{
	AUTO(group_clear) struct group group = { .fleet = fleet };

	for (uint32_t member = 0; member < fleet->leaders.count; member++) {
		if (leader_of(fleet, member) != leader)
			continue;
		if (group.count == FLEET_GROUP_MAX)
			return false;
		group.members[group.count++] = member;
	}
	if (group.count < 2)
		return true;
	close_reach(&group);
	collect_paths(&group);
	if (!collect_destinations(&group))
		return false;
	VECTOR_FOREACH(path, &group.paths.list)
		VECTOR_FOREACH(destination, &group.destinations.list)
			if (!(path->holders & destination->holders))
				report_flows(&group, path, destination);
	return true;
}

json_t *fleet_report(const struct fleet_member *members, size_t count)
{
	struct fleet fleet = {
		.members = members,
		.report = json_pack("{s:[],s:[],s:[]}", "channels", "findings", "marked"),
		.steps = PROOF_STEPS_DEFAULT,
	};
	bool complete = true;

	for (uint32_t i = 0; i < count; i++)
		vector_push(&fleet.leaders, i);
	for (uint32_t from = 0; complete && from < count; from++) {
		for (uint32_t to = 0; to < count; to++)
			if (from != to)
				find_channel(&fleet, from, to);
		complete = fleet.links.count <= FLEET_CHANNELS_MAX;
	}
	for (uint32_t i = 0; i < count; i++)
		if (leader_of(&fleet, i) == i && !search_group(&fleet, i))
			complete = false;
	json_object_set_new(fleet.report, "undecided", json_boolean(!complete));

	free(fleet.leaders.items);
	free(fleet.links.items);
	arena_clear(&fleet.arena);
	return fleet.report;
}
