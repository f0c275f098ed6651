/* SPDX-License-Identifier: Apache-2.0 */
/* Reads the kernel's ring, and puts its records into words. */
#pragma once

#include "controller/events_source.h"

int kernel_events_open(void (*take)(struct audit_event *, void *));
void kernel_events_close(void);

/* Hands over at least every record that was waiting, but ends even under a flood. */
void kernel_events_drain(void);

/* Hands over the count of the sandbox's events that the kernel has dropped since the last call. */
void kernel_events_report_losses(struct source *source);

/* The sandbox is going. */
void kernel_events_forget(const struct source *source);
