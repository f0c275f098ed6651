/* SPDX-License-Identifier: Apache-2.0 */
/* Checks the log's hash chain from its oldest kept record to its anchor and beyond. */
#pragma once

#include "common/failure.h"
#include "controller/audit/segment.h"

struct audit_proof {
	uint64_t first_sequence;
	struct audit_link head;
};

/* -EBADMSG at the first edit or gap, which the failure locates. */
int audit_verify(int dir_fd, struct audit_proof *ret_proof, struct failure *failure);
