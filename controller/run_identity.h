/* SPDX-License-Identifier: Apache-2.0 */
/* Whom a workload runs as, and where that user's lasting files are. */
#pragma once

#include "controller/sandbox.h"

#include <limits.h>

/* The caller, nobody for plain root, or whom root's policy names. Never root. */
int run_choose_account(struct request *request, const struct sandbox *sandbox,
		       struct account *ret_account);

/* As the plan of loader/spawn.h has it; `with_names` asks the name service. */
json_t *run_account_to_json(const struct account *account, bool with_names);

/* Opens the sandbox's data directory, which belongs to the account. */
int run_open_data(struct request *request, const struct sandbox *sandbox, const char *name,
		  const struct account *account, char ret_path[PATH_MAX]);
