/* SPDX-License-Identifier: Apache-2.0 */
/* The sockets to which the kernel redirects. A peer that it has no record of gets no service. */
#pragma once

#include "loader/flow.h"

void listeners_init(const struct flow_maps *maps);

/* Takes a listening or a datagram socket. */
void listener_add(uint64_t netns, int fd);
void listeners_remove(uint64_t netns);
