/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What an image says about one access. Nothing here allocates, blocks or fails: whatever cannot
 * be judged is denied. Results point into the image, which the caller keeps alive.
 */
#pragma once

#include "policy-compiler/image.h"
#include "policy-compiler/target.h"

struct operation;

enum policy_verdict {
	POLICY_DENY,
	POLICY_ALLOW,
	POLICY_AUDIT, /* the rules refuse it, but it is logged and forwarded */
};

enum policy_reason {
	POLICY_GRANTED,
	POLICY_NO_RULE,
	POLICY_DENY_RULE,
	POLICY_UNKNOWN_HOST,
	POLICY_WRONG_PORT_OR_BINARY,
	POLICY_TOO_MANY_BINARIES,
	POLICY_ADDRESS_REFUSED,
	POLICY_NO_SELECTOR,
	POLICY_ENCODED_SLASH,
	POLICY_UPGRADE_REQUIRED,
	POLICY_UPGRADE_REFUSED,
	POLICY_WRONG_METHOD,
	POLICY_UNREGISTERED_QUERY,
	POLICY_READ_ONLY,
	POLICY_FLOW_CLOSED,
};

struct decision {
	enum policy_verdict verdict;
	enum policy_reason reason;
	/* The name of the rule that decided, or within which nothing allowed it; else NULL. */
	const char *rule;
	struct location at;
	/* Requests: the endpoint whose protocol and options apply. NULL if there is none. */
	const struct image_endpoint *endpoint;
	/* The allow or deny rule that matched, or NULL. */
	const struct image_matcher *matcher;
	/* Requests: not settled until each operation in it has passed evaluate_operation(). */
	bool needs_operations;
	/* WebSocket upgrades: read each text message as GraphQL. */
	bool graphql_messages;
};

/* "deny", "allow" or "audit". */
const char *policy_verdict_name(enum policy_verdict verdict);

/* Such as "not permitted by policy" or "blocked by deny rule"; with the fix, where it has one. */
const char *policy_reason_text(enum policy_reason reason);

/* Who is calling. Zero it, then add each path of the process's chain. */
struct policy_identity {
	uint32_t binaries[BINARY_MATCHES_MAX];
	uint32_t count;
	bool overflowed;
	uint32_t marks; /* the sandbox's; judge the connection again when they change */
};

enum path_kind {
	PATH_REAL,
	PATH_INVOKED, /* as given to exec, so perhaps a symlink: globs do not match it */
};

void policy_identity_add(struct policy_identity *identity, const struct image *image,
			 const char *path, enum path_kind kind);
void policy_identity_add_binary(struct policy_identity *identity, uint32_t binary);

enum policy_stream {
	STREAM_SNIFF,	 /* terminate TLS and parse HTTP; other bytes pass unless `inspected` */
	STREAM_TLS_SKIP, /* relay, but a TLS server name must be the allowed name */
	STREAM_OPAQUE,	 /* relay */
};

/* What requests on one connection are judged with. It holds for one image: redo it on reload. */
struct policy_connection {
	const struct image *image;
	struct policy_identity identity;
	struct span hosts;
	uint16_t port;
	/* The rest is set when the connection is allowed. */
	enum route route;
	enum policy_stream stream;
	bool inspected;
	/* Requests may be refused or changed: decrypt even for an attached process. */
	bool restricted;
	bool has_provider; /* some provider is bound to the host and port, for whichever binary */
	bool loopback;	   /* dial this host's loopback, without resolving the name */
	uint32_t middlewares; /* mask of image->middlewares */
	/* Private. */
	const struct image_endpoint *first, *catch_all;
};

/* Names come from host_name_normalise(). Check what they resolve to with evaluate_address(). */
struct decision evaluate_connect(const struct image *image, const struct policy_identity *identity,
				 const char *name, uint16_t port,
				 struct policy_connection *ret_connection);

/* For a program that dialled an address. This includes the address check. */
struct decision evaluate_connect_address(const struct image *image,
					 const struct policy_identity *identity,
					 const struct in6_addr *address, uint16_t port,
					 struct policy_connection *ret_connection);

/* Whether an allowed connection's name may lead to this address. Ask about every one. */
bool evaluate_address(const struct policy_connection *connection, const struct in6_addr *address);

enum name_use {
	NAME_REFUSED,
	NAME_PROXIED,
	NAME_DIRECT, /* some endpoint for it is ROUTE_DIRECT, and so needs its real address */
};

/* For DNS: whether some endpoint has the name, whichever binary asks. */
enum name_use evaluate_name(const struct image *image, const char *name);

/* The same in a sandbox with these marks. */
enum name_use evaluate_name_marked(const struct image *image, const char *name, uint32_t marks);

/* Whether an inference route takes the name. Then no connection to it may pass the proxy by. */
bool evaluate_is_diverted(const struct image *image, const char *name);

/* Whether the name is not diverted, and its every ROUTE_DIRECT endpoint may reach the address. */
bool evaluate_direct_address(const struct image *image, const char *name,
			     const struct in6_addr *address);

struct policy_request {
	const char *method;
	const struct target *target;
	bool upgrade; /* it has an Upgrade header, or is an extended CONNECT (then say "GET") */
};

/* For every request on an allowed connection, inspected or not. The caller checks `Host`. */
struct decision evaluate_request(const struct policy_connection *connection,
				 const struct policy_request *request);

/* For a WebSocket message, the request is the upgrade. */
struct decision evaluate_operation(const struct policy_connection *connection,
				   const struct policy_request *request,
				   const struct operation *operation);

/* The endpoint that binds the provider, or any if NULL, to this request; else NULL. */
const struct image_endpoint *evaluate_binding(const struct policy_connection *connection,
					      const struct policy_request *request,
					      const char *provider);

/* Paths are absolute, normalised and free of symlinks. */

/* The deciding rule, or NULL. Its flags may ask for more than the path can tell. */
const struct image_file *evaluate_file_rule(const struct image *image, const char *path);

/* As under `run`. `access` is FILE_READ or FILE_WRITE. */
struct decision evaluate_file(const struct image *image, const char *path, enum file_access access);

/* A program must be readable, and pass `process.exec`. */
struct decision evaluate_exec(const struct image *image, const char *path);

/* A socket that is not the sandbox's own; "@name" if it is abstract. */
struct decision evaluate_unix_socket(const struct image *image, const char *path);

/* Connections from this host to a port of the sandbox. */
struct decision evaluate_listen(const struct image *image, uint16_t port);

/* Whether the endpoint's reach includes the address. */
bool evaluate_reach(const struct image *image, const struct image_endpoint *endpoint,
		    const struct in6_addr *address);

/* The denial by the first of these marks, which names its flow rule. */
struct decision evaluate_closed(const struct image *image, uint32_t marks);
