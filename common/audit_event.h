/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One thing that happened, as every source reports it and every reader gets it back. The numbers
 * of these enums are stored in the log: add at the end, and never reorder.
 */
#pragma once

#include "common/util.h"

enum audit_kind {
	AUDIT_KIND_FILE,       /* operation "read", "write", "create", "delete", "rename"... */
	AUDIT_KIND_EXEC,       /* the target is the program that was to run */
	AUDIT_KIND_PROCESS,    /* operation "ptrace", "signal", "mount"... */
	AUDIT_KIND_CONNECT,    /* operation "connect" (the default), "listen", "send"... */
	AUDIT_KIND_DNS,	       /* the target is the name */
	AUDIT_KIND_REQUEST,    /* the operation is the method */
	AUDIT_KIND_CREDENTIAL, /* as a request; the rule names the provider and its key */
	AUDIT_KIND_POLICY,     /* operation "load", "reload", "provider-attach"... */
	AUDIT_KIND_LIFECYCLE,  /* operation "start", "stop", "run", "attach", "unload"... */
	AUDIT_KIND_LOST,       /* `count` events that were not recorded, and why */
	AUDIT_KIND_COUNT,
};

enum audit_verdict {
	AUDIT_VERDICT_ALLOWED,
	AUDIT_VERDICT_DENIED,
	AUDIT_VERDICT_AUDITED, /* against the policy, yet let through */
	AUDIT_VERDICT_FAILED,  /* allowed, but it did not work: say why, and the fix */
	AUDIT_VERDICT_COUNT,
};

enum audit_origin {
	AUDIT_ORIGIN_CONTROLLER,
	AUDIT_ORIGIN_KERNEL,
	AUDIT_ORIGIN_PROXY,
	AUDIT_ORIGIN_MONITOR,
	AUDIT_ORIGIN_COUNT,
};

/* No rule granted this and one could: the event is a basis for suggesting that rule. */
#define AUDIT_FLAG_NO_RULE (1U << 0)
/* A request that travelled over TLS. */
#define AUDIT_FLAG_TLS (1U << 1)
/* More than a policy saying no: a forged Host, a credential sent to the wrong place. */
#define AUDIT_FLAG_SUSPICIOUS (1U << 2)
/* Set by the log alone: the sandbox was over its quota, so only the count was kept. */
#define AUDIT_FLAG_COUNT_ONLY (1U << 7)

/* Longer texts are cut. */
#define AUDIT_TEXT_MAX 4096

/* Borrowed bytes, raw and unterminated; readers escape them. Empty is { NULL, 0 }. */
struct audit_text {
	const char *data;
	size_t size;
};

/* The texts of struct audit_event, by position. */
enum audit_field {
	AUDIT_FIELD_OPERATION,
	AUDIT_FIELD_BINARY,
	AUDIT_FIELD_ANCESTORS,
	AUDIT_FIELD_TARGET,
	AUDIT_FIELD_PATH,
	AUDIT_FIELD_DETAIL,
	AUDIT_FIELD_RULE,
	AUDIT_FIELD_REASON,
	AUDIT_FIELD_COUNT,
};

/* Leave what does not apply zero. Never put a secret, a query string or a header value in one. */
struct audit_event {
	uint32_t sandbox; /* its id; 0 for the instance as a whole */
	enum audit_kind kind;
	enum audit_verdict verdict;
	uint8_t flags;
	uint16_t port;
	uint32_t pid;
	union {
		struct {
			struct audit_text operation;
			/* The executable or script that acted. */
			struct audit_text binary;
			/* What it or its ancestors executed, oldest first, each ended by NUL. */
			struct audit_text ancestors;
			/* A file, a host name, an address without brackets, a socket's path. */
			struct audit_text target;
			/* A request's canonical path; the new name in a rename or link. */
			struct audit_text path;
			/* What a body asked for, such as "tools/call search". */
			struct audit_text detail;
			/* The rule that decided. */
			struct audit_text rule;
			/* Why, in words, if the rule does not say it all. */
			struct audit_text reason;
		};
		struct audit_text texts[AUDIT_FIELD_COUNT];
	};

	/* The log fills in the rest. */
	enum audit_origin origin;
	uint64_t time_ns; /* since the epoch */
	/* Identical events fold into one: `count` of them, the last at time_ns + span_ns. */
	uint64_t count;
	uint64_t span_ns;
};

static inline struct audit_text audit_bytes(const void *data, size_t size)
{
	return (struct audit_text){ data, size };
}

/* Accepts NULL. */
static inline struct audit_text audit_string(const char *text)
{
	return audit_bytes(text, text ? strlen(text) : 0);
}

static inline bool audit_text_equal(struct audit_text a, struct audit_text b)
{
	return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool audit_text_is(struct audit_text text, const char *string)
{
	return audit_text_equal(text, audit_string(string));
}

static inline bool audit_is_violation(const struct audit_event *event)
{
	return event->verdict == AUDIT_VERDICT_DENIED || event->verdict == AUDIT_VERDICT_AUDITED;
}

static inline bool audit_is_network(enum audit_kind kind)
{
	return kind >= AUDIT_KIND_CONNECT && kind <= AUDIT_KIND_CREDENTIAL;
}

/* Adds the repeat's count and times to those of `kept`. */
void audit_event_fold(struct audit_event *kept, const struct audit_event *repeat);

/* Orders events by what happened, whenever and however often, and whatever the pid and ancestors.
 */
int audit_event_compare(const struct audit_event *a, const struct audit_event *b);

/* A copy with its texts, each also ended by NUL, in one block for free(); NULL without memory. */
struct audit_event *audit_event_copy(const struct audit_event *event);

#define AUDIT_SECOND 1000000000ULL
#define AUDIT_MILLISECOND 1000000ULL

uint64_t audit_now(void);

/* Lower-case words, as the command line takes them. */
extern const char *const audit_kind_names[AUDIT_KIND_COUNT];
extern const char *const audit_verdict_names[AUDIT_VERDICT_COUNT];
extern const char *const audit_origin_names[AUDIT_ORIGIN_COUNT];
