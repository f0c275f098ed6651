/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A compiled policy: one flat, immutable blob in a sealed memfd, which processes pass round and
 * map. Records refer to each other by index into the tables of `struct image`, and to text by
 * offset (image_text()). A pointer into an image lasts as long as a reference to it.
 */
#pragma once

#include "bpf/abi_automaton.h"
#include "policy-compiler/address.h"

#define IMAGE_NONE UINT32_MAX
#define IMAGE_HASH_SIZE 65 /* SHA-256 in hex */

/* The most host ids that one name or address has. A policy past it does not compile. */
#define HOST_MATCHES_MAX 8
/* The same for binary ids and one path. A process whose chain has more is denied the network. */
#define BINARY_MATCHES_MAX 32
#define MIDDLEWARES_MAX 10
/* Flow rule N sets bit N of a sandbox's marks. */
#define FLOWS_MAX 32

/* Offset of a NUL-terminated string. 0 is the empty string, which also stands for "unset". */
typedef uint32_t text_ref;

/* Consecutive records of a table; of image->words, unless the field names another. */
struct span {
	uint32_t first;
	uint32_t count;
};

/* `item` points at each record of the span in turn. */
#define SPAN_FOREACH(item, table, span)                                                            \
	for (__auto_type(item) = (table) + (span).first;                                           \
	     (item) < (table) + (span).first + (span).count; (item)++)

/* Line 0 means that no file says it. */
struct location {
	uint32_t source;
	uint32_t line;
	uint32_t column;
};

/* One for each source given to the compiler, in the same order. */
struct image_source {
	text_ref name;
	bool used;
	uint32_t sections; /* to be handed back with the source when it is inherited */
};

/* Files */

/* In order of width. Reading includes listing and, unless `process.exec` says no, executing. */
enum file_access {
	FILE_DENY,
	FILE_READ,
	FILE_WRITE,
};

/* What was there at compile time. An absent path's rule still holds for its name. */
enum file_kind {
	FILE_ABSENT,
	FILE_DIRECTORY,
	FILE_OTHER,
};

enum file_origin {
	FILE_FROM_POLICY,
	FILE_FROM_WORKDIR,
	FILE_FROM_BASELINE,
	FILE_FROM_GPU,
	FILE_FROM_PROTECTED,
};

enum file_flag {
	/* `run` puts the sandbox's own directory here: /tmp, /dev/shm, the home, /dev/pts. */
	FILE_PRIVATE = 1 << 0,
	/* Holds only where `run` did so. For an attached process the rule does not exist. */
	FILE_RUN_ONLY = 1 << 1,
	/* Grants only what the mode bits let anyone read: the baseline's /etc. */
	FILE_WORLD_READABLE = 1 << 2,
	/* Takes away something that its parent, which is not private, grants. */
	FILE_NARROWS = 1 << 3,
	/* An absent read_write directory, which `run` creates or backs. */
	FILE_CREATE = 1 << 4,
	/* The cgroup mount: grants only the files of the workload's own cgroup below it. */
	FILE_OWN_CGROUP = 1 << 5,
	/* Grants what its parent does: it is there only to carry the marks of a flow rule. */
	FILE_SPLIT = 1 << 6,
};

/*
 * The rule with the longest path at or above a file decides; with none, it is denied. There is one
 * rule a path, and each comes directly before those below it.
 */
struct image_file {
	text_ref path;	 /* inside the sandbox: absolute, normalised, free of symlinks */
	text_ref listed; /* before symlinks were resolved */
	uint32_t parent; /* the nearest rule above, or IMAGE_NONE */
	enum file_access access;
	enum file_kind kind;
	enum file_origin origin;
	uint32_t flags;
	uint32_t marks;		  /* set by reading under this rule */
	uint32_t write_closed_by; /* marks that make it read-only */
	struct location at;
};

/* The context's table, normalised, with `inside` free of symlinks. Parents come first. */
struct image_mount {
	text_ref host;
	text_ref inside;
};

/* In order of their keys. Any mark also closes `listen` and `unix_sockets`. */
struct image_flow {
	text_ref key;
	struct span sources;	  /* texts: `after_reading`, resolved */
	struct span closed_paths; /* texts: `close_writes`, resolved */
	struct location at;
};

/* Processes */

struct image_exec {
	text_ref pattern;
	bool denies;
	struct location at;
};

/*
 * image->exec_cells runs over a program's real path. It accepts 0 when no pattern matches, which
 * denies if settings->exec_allowlist is set; else a value for these two. A deny beats an allow.
 */
#define EXEC_ACCEPT_DENIES(accept) ((accept) & 1U)
#define EXEC_ACCEPT_RULE(accept) (((accept) >> 1) - 1)

/* A socket, or a directory of them; "@name" is abstract. Resolved as file rules are. */
struct image_socket {
	text_ref path;
	struct location at;
};

/* What each job may ask for. With no partition, the policy has no `slurm` section. */
struct image_slurm {
	struct span partitions; /* texts; the first is the default */
	uint32_t nodes_max;
	uint32_t minutes_max;
};

struct image_settings {
	char hash[IMAGE_HASH_SIZE]; /* of the sources that were used */
	text_ref workdir;	    /* free of symlinks, as is the home */
	text_ref home;
	bool workdir_granted; /* whether the workload may at least read it */
	bool private_home;    /* else the policy grants the real one */
	bool gpu;
	bool hard_requirement;
	bool exec_allowlist;
	/* A name or a number, never root's; unset for the caller. */
	text_ref run_as_user;
	text_ref run_as_group;
	struct location run_as_at;
	/* 0 is no limit. */
	uint64_t pids_max;
	uint64_t memory_bytes;
	uint64_t cpu_millicores;
	struct image_slurm slurm;
	struct span listen_ports; /* ascending */
	struct span fixed_lines;  /* texts: see image_diff_fixed() */
};

/* Network */

struct image_rule {
	text_ref key;
	text_ref name;
	struct span endpoints; /* of image->endpoints */
	struct span binaries;  /* ids, ascending */
	uint32_t closed_by;    /* marks under which it grants nothing; its denies stay */
	struct location at;
};

/* Indexed by binary id. Ids below image->exact_binary_count are paths; the rest are globs. */
struct image_binary {
	text_ref pattern;
	struct location at;
};

enum host_kind {
	HOST_NAME,
	HOST_WILDCARD,
	HOST_ANY,      /* every name: an endpoint with `allowed_ips` and no host */
	HOST_ADDRESS,  /* a literal, or one range of such an endpoint */
	HOST_LOOPBACK, /* localhost (also 127.0.0.1 and ::1), or host.openshell.internal and kin */
};

/* Indexed by host id. */
struct image_host {
	text_ref pattern;
	enum host_kind kind;
	struct span matches; /* of a name: the ids of all the hosts that it matches */
	struct span endpoints;
	struct span bound;  /* those endpoints that have a provider */
	struct span direct; /* those that are ROUTE_DIRECT */
	struct span index;  /* start states in image->request_cells: see enum index_key */
};

/*
 * Flattened for a longest-prefix match: `hosts` has the ids of every range that covers this one.
 * It is empty for a hole, such as link-local inside a wide range.
 */
struct image_prefix {
	struct address_range range;
	struct span hosts;
	uint32_t parent;
};

enum protocol {
	PROTOCOL_NONE, /* HTTP is parsed if it is HTTP, but any request passes */
	PROTOCOL_TCP,
	PROTOCOL_REST,
	PROTOCOL_WEBSOCKET,
	PROTOCOL_GRAPHQL,
	PROTOCOL_JSON_RPC,
	PROTOCOL_MCP,
	PROTOCOL_SQL, /* relayed unchecked; only with `enforcement: audit` */
};

enum route {
	ROUTE_PROXY,
	ROUTE_DIRECT,
};

/* Which resolved addresses an endpoint may reach. */
enum reach {
	REACH_PUBLIC,
	REACH_INTERNAL, /* and public */
	REACH_RANGES,
	REACH_LOOPBACK,
};

enum signing {
	SIGNING_NONE,
	SIGNING_SIGV4,
	SIGNING_SIGV4_BODY,
	SIGNING_SIGV4_NO_BODY,
};

struct image_endpoint {
	uint32_t rule;
	text_ref host; /* lower case; unset when there is none */
	text_ref selector;
	uint32_t specificity; /* of the selector */
	/*
	 * The paths that it selects, and those where its allows and its denies hold: start states
	 * in image->request_cells, or AUTOMATON_DEAD for every path.
	 */
	uint32_t selects;
	uint32_t allows_within;
	uint32_t denies_within;
	struct span hosts;    /* ids */
	struct span ports;    /* ascending */
	struct span ranges;   /* of image->ranges */
	struct span matchers; /* of image->matchers */
	enum protocol protocol;
	enum route route;
	enum reach reach;
	bool inspected; /* its protocol has request rules, and they can be applied */
	bool restricts; /* some request could be refused, or it has a provider */
	bool audit;
	bool tls_skip;
	bool allow_encoded_slash;
	bool body_credential_rewrite;
	bool websocket_credential_rewrite;
	bool allow_uninspected_credentials;
	bool allow_plaintext_credentials;
	bool binds_any_binary; /* from a profile that lists no binaries */
	bool has_graphql_matchers;
	bool allow_registered_queries;
	bool mcp_strict_tool_names;
	bool mcp_allow_known_methods;
	uint32_t mcp_revisions;
	uint32_t max_body_bytes;
	struct span persisted; /* of image->persisted, sorted by id */
	text_ref provider;     /* its profile's, or `credential_binding.provider` */
	enum signing signing;
	text_ref signing_service;
	text_ref signing_region; /* unset: take it from the host */
	struct location at;
};

/*
 * A process may connect if a grant has one of the destination's host ids, the port, and one of
 * the process's binary ids. If several do, ROUTE_PROXY wins. Keys are unique and sorted.
 */
struct image_grant {
	uint32_t host;
	uint32_t binary;
	uint16_t port;
	uint8_t route;
	bool restricts;
	/* Of the endpoints behind it, by their rules' keys: the first, and the first inspected. */
	uint32_t endpoint;
	uint32_t inspected; /* or IMAGE_NONE */
	uint32_t catch_all; /* the first inspected one with no selector, or IMAGE_NONE */
	uint32_t widest;    /* the one with the widest reach */
	/* Marks that close the rule behind it that the fewest close, and those that close them all.
	 */
	uint32_t closed_by;
	uint32_t closed_by_all;
};

/* In order of application. */
struct image_middleware {
	text_ref name;
	struct span patterns; /* texts, for PCRE2; the first is the built-in one */
	uint32_t include;     /* start states in image->request_cells */
	uint32_t exclude;
	bool fail_open;
	struct location at;
};

/* Request rules: for the evaluator and the prover */

/* The first byte fed to a host's index. What follows it selects a set of matchers. */
enum index_key {
	INDEX_SELECTOR = 1, /* a path; selects endpoints instead, as SELECTED_ says */
	INDEX_PATH,
	INDEX_OPERATION_NAME,
	INDEX_FIELD,
	INDEX_RPC_METHOD,
	INDEX_TOOL,
};

#define SELECTED_ENDPOINT(id) ((id) >> 1)
/* Set when the selector matches the path less its trailing slash. */
#define SELECTED_BUT_FOR_SLASH 1U

/* Any of some globs. With none, there is no test. */
struct image_globs {
	struct span patterns; /* texts */
	uint32_t start;	      /* in image->request_cells */
};

/* A query parameter, or a tool argument (with dots between nested keys). */
struct image_condition {
	text_ref key;
	struct image_globs values;
};

enum matcher_kind {
	MATCHER_HTTP,
	MATCHER_GRAPHQL,
	MATCHER_RPC,
};

/* An allow or deny rule, or what an `access` preset stands for. */
struct image_matcher {
	uint32_t endpoint;
	enum matcher_kind kind;
	bool denies;
	bool core_only;	       /* MCP: only the methods that the revision defines */
	bool skips_tool_calls; /* MCP: other matchers say which tools may be called */
	bool is_preset;
	uint8_t graphql_types; /* mask of 1 << enum graphql_type */
	struct span methods;   /* texts; none means any */
	text_ref path;
	struct image_globs names; /* of operations, or of tools */
	struct image_globs fields;
	struct span conditions; /* of image->conditions */
	text_ref summary;	/* such as "GET /v1/items" or "access: read-only" */
	struct location at;
};

#define PERSISTED_FIELDS_MAX 64

struct image_persisted {
	text_ref id;
	text_ref name;
	uint32_t type;
	struct span fields; /* texts */
};

/*
 * Each is a pair of members, such as `files` and `file_count`. The automata over host names and
 * binary paths accept 0, or an index into `sets`, whose words are the matching ids, ascending.
 */
#define IMAGE_TABLES(TABLE)                                                                        \
	TABLE(struct image_settings, settings, settings_count)                                     \
	TABLE(struct image_source, sources, source_count)                                          \
	TABLE(struct image_file, files, file_count)                                                \
	TABLE(struct image_mount, mounts, mount_count)                                             \
	TABLE(struct image_flow, flows, flow_count)                                                \
	TABLE(struct image_exec, execs, exec_count)                                                \
	TABLE(struct image_socket, sockets, socket_count)                                          \
	TABLE(struct image_rule, rules, rule_count)                                                \
	TABLE(struct image_binary, binaries, binary_count)                                         \
	TABLE(struct image_host, hosts, host_count)                                                \
	TABLE(uint32_t, name_slots, name_slot_count)                                               \
	TABLE(struct image_prefix, prefixes, prefix_count)                                         \
	TABLE(struct image_endpoint, endpoints, endpoint_count)                                    \
	TABLE(struct address_range, ranges, range_count)                                           \
	TABLE(struct image_grant, grants, grant_count)                                             \
	TABLE(uint32_t, grant_slots, grant_slot_count)                                             \
	TABLE(struct image_middleware, middlewares, middleware_count)                              \
	TABLE(struct image_matcher, matchers, matcher_count)                                       \
	TABLE(struct image_condition, conditions, condition_count)                                 \
	TABLE(struct image_persisted, persisted, persisted_count)                                  \
	TABLE(struct automaton_cell, exec_cells, exec_cell_count)                                  \
	TABLE(struct automaton_cell, binary_cells, binary_cell_count)                              \
	TABLE(struct automaton_cell, host_cells, host_cell_count)                                  \
	TABLE(struct automaton_cell, request_cells, request_cell_count)                            \
	TABLE(struct span, sets, set_count)                                                        \
	TABLE(uint32_t, words, word_count)                                                         \
	TABLE(char, texts, text_size)

#define IMAGE_TABLE_MEMBERS(type, table, count)                                                    \
	const __typeof__(type) *(table);                                                           \
	uint32_t count;

struct image {
	IMAGE_TABLES(IMAGE_TABLE_MEMBERS)
	uint32_t exact_binary_count;
	/* The memfd, to be borrowed and passed on; -1 in an image from image_map(). */
	int fd;
	size_t size;
	void *mapping;
	unsigned int references;
};

/* Borrows the descriptor, which may be closed afterwards. -EBADMSG for another format. */
int image_map(int fd, struct image **ret_image);

struct image *image_ref(struct image *image);
void image_unref(struct image *image);
DEFINE_AUTO(struct image *, image_unref)

static inline const char *image_text(const struct image *image, text_ref text)
{
	return image->texts + text;
}

static inline const uint32_t *image_words(const struct image *image, struct span span)
{
	return image->words + span.first;
}

/* Whether the automaton at `start` in image->request_cells matches the text. */
static inline bool image_accepts(const struct image *image, uint32_t start, const char *text)
{
	const struct automaton_cell *cells = image->request_cells;

	return automaton_accept(&cells[automaton_run(cells, start, text, strlen(text))]);
}

/* The name that logs give an endpoint's rule. */
static inline const char *image_rule_name(const struct image *image,
					  const struct image_endpoint *endpoint)
{
	return image_text(image, image->rules[endpoint->rule].name);
}

/* The empty string for a location on line 0. */
const char *image_source_name(const struct image *image, struct location at);

/* Host ids. The name is in lower case, with no final dot. */
struct span image_hosts_of_name(const struct image *image, const char *name);
struct span image_hosts_of_address(const struct image *image, const struct in6_addr *address);

/* Binary ids, globs' included. */
struct span image_binaries_of_path(const struct image *image, const char *path);

/* Whether ascending words include the value. */
bool image_words_have(const struct image *image, struct span span, uint32_t value);

/* Where the search for a grant starts in image->grant_slots, before masking. */
uint32_t image_grant_hash(uint32_t host, uint16_t port, uint32_t binary);

/* The order of image->files: as strcmp(), but with '/' before every other byte. */
int image_path_compare(const char *a, const char *b);

const struct image_grant *image_find_grant(const struct image *image, uint32_t host, uint16_t port,
					   uint32_t binary);

/*
 * Compares what a reload may not change under running processes, as the policies wrote it: the
 * file, Landlock, process and resource sections, `unix_sockets` and the paths of flow rules.
 * Returns 0 if they agree, else 1 and lines of "- old" and "+ new" for the caller to free.
 */
int image_diff_fixed(const struct image *old, const struct image *new, char **ret_text);

/* Whether the file rules, as resolved, are the same. */
bool image_same_files(const struct image *a, const struct image *b);

/* As a policy spells them; "" for PROTOCOL_NONE. */
const char *protocol_name(enum protocol protocol);
const char *file_access_name(enum file_access access);
/* "policy", "workdir", "baseline", "gpu" or "protected". */
const char *file_origin_name(enum file_origin origin);
