/* SPDX-License-Identifier: Apache-2.0 */
/* The log's stored settings, which `osbpf audit` shows and changes, and forwarding to syslog. */
#pragma once

#include "controller/events_source.h"

int settings_load(uint64_t *ret_size_limit, struct failure *failure);

/* Sends the record to syslog, if that is on. Never blocks; what the daemon cannot take is counted.
 */
void settings_forward(const struct audit_label *label, const struct audit_event *event,
		      uint64_t sequence);

uint64_t settings_unforwarded(void);
