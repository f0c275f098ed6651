/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What the controller and the proxy say to each other, over common/channel.h. Each message has a
 * "type". The proxy is not trusted: it can only ask, and the controller checks each question
 * against its own copy of the policy.
 *
 * Commands go to the proxy on PROXY_COMMAND_FD. One with "confirm" gets {} or {"error"} back.
 *   start      the descriptors of enum start_fd
 *   sandbox    "id", "filters", "decrypt", "quarantined"; the image's descriptor
 *   remove     "id"
 *   listen     "netns"; a socket
 *   unlisten   "netns"
 *
 * Questions go to the controller on another socket, and are answered in order; {} is a refusal.
 *   name       "sandbox", "host", "targets" (addresses) -> "address" (IPv4, as a number)
 *   leaf       "sandbox", "host", "key" (PEM)           -> "certificate" (PEM)
 *   advisor    "sandbox", "host", a request            -> a response: see controller/advisor.h
 */
#pragma once

#define PROXY_COMMAND_FD 3

/* Unanswered at once: few enough that neither side's socket can fill. */
#define PROXY_QUESTIONS_IN_FLIGHT_MAX 16

#define PROXY_NAME_TARGETS_MAX 4

enum start_fd {
	START_FD_QUESTIONS,
	START_FD_AUDIT_RING,
	START_FD_AUDIT_DOORBELL,
	START_FD_FLOWS,
	START_FD_QUERIES,
	START_FD_PROCESSES,
	START_FD_SANDBOXES,
	START_FD_COUNT,
};
