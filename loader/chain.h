/* SPDX-License-Identifier: Apache-2.0 */
/* Builds and reads an identity chain (bpf/abi.h) in user space. */
#pragma once

#include "bpf/abi.h"
#include "common/util.h"

struct image;
struct policy_identity;

/*
 * Makes the record the chain's current one, adding it unless it is there. One that does not fit
 * marks the chain incomplete.
 */
void chain_add(struct osbpf_chain *chain, enum osbpf_chain_tag tag, const char *path);

/* Adds each record to a zeroed identity. An incomplete chain overflows it, which denies. */
void chain_to_identity(const struct osbpf_chain *chain, const struct image *image,
		       struct policy_identity *identity);
