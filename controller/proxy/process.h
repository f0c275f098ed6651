/* SPDX-License-Identifier: Apache-2.0 */
/* The process behind a flow, in the forms that the evaluator and the log want. */
#pragma once

#include "bpf/abi.h"
#include "common/util.h"

/* Copies the chain's paths of one kind, each ended by NUL. Returns their size. */
size_t process_paths(const struct osbpf_chain *chain, enum osbpf_chain_tag tag, char *out);

/* The script or executable that best names the process; "" if the chain is empty. */
const char *process_binary(const struct osbpf_chain *chain);
