/* SPDX-License-Identifier: Apache-2.0 */
/* Confines processes that are running already. */
#pragma once

#include "controller/sandbox.h"

/*
 * For a member that a new controller finds: if a crash cut its attach or detach short, releases
 * the processes and returns true. The caller then removes the member.
 */
bool attach_undo_if_unfinished(const struct member *member);
