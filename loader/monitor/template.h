/* SPDX-License-Identifier: Apache-2.0 */
/* The process from which the monitors are forked: see loader/spawn.h. */
#pragma once

/* Returns only in each new monitor, as pid 1, with its own link on SPAWN_LINK_FD. */
void template_serve(void);
