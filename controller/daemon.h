/* SPDX-License-Identifier: Apache-2.0 */
/* Makes the process a controller: sheds what it inherited, and becomes the instance's only one. */
#pragma once

#include "controller/controller.h"

/* Fills in the state directory of `controller`. -EWOULDBLOCK while another controller has it. */
int daemon_claim_instance(struct failure *failure);

/*
 * Goes on in a child whose stderr is the controller's log. The parent exits with 0 at
 * daemon_announce_ready(), or with 1 if the child ends first.
 */
int daemon_fork(struct failure *failure);
void daemon_announce_ready(void);
void daemon_announce_failure(const struct failure *failure);
