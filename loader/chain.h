/* SPDX-License-Identifier: Apache-2.0 */
/* Builds an identity chain (bpf/abi.h) in user space. */
#pragma once

#include "bpf/abi.h"
#include "common/util.h"

/*
 * Makes the record the chain's current one, adding it unless it is there. One that does not fit
 * marks the chain incomplete.
 */
void chain_add(struct osbpf_chain *chain, enum osbpf_chain_tag tag, const char *path);
