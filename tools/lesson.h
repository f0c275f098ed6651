/* SPDX-License-Identifier: Apache-2.0 */
/* Turns what a command was seen to do into a short policy. Touches no file and no socket. */
#pragma once

#include "common/audit_event.h"
#include "common/json.h"

struct lesson {
	/* Absolute, and free of symlinks. */
	const char *workdir, *home;
	bool saw_files;
	/* The rest is private, and starts as NULL. */
	json_t *seen;
};

void lesson_add(struct lesson *lesson, const struct audit_event *raw);

/* Writes the policy. Returns a new array of what it leaves out, in escaped words. */
json_t *lesson_write(struct lesson *lesson, FILE *out);

void lesson_clear(struct lesson *lesson);

/* The member of an object that is itself an object, made on first use. */
json_t *lesson_branch(json_t *object, const char *key);

/* Notes something that the policy will not allow. */
void lesson_omit(struct lesson *lesson, const char *what, const char *why);

/* lesson_files.c: the `filesystem_policy` section. */
void lesson_add_file(struct lesson *lesson, const struct audit_event *event);
json_t *lesson_files(struct lesson *lesson);

/* lesson_network.c: the `network_policies` section. */
void lesson_add_traffic(struct lesson *lesson, const struct audit_event *event);
json_t *lesson_network(struct lesson *lesson);
