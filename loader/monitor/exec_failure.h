/* SPDX-License-Identifier: Apache-2.0 */
#pragma once

/* Tells the caller why the command did not start, and which line of policy would let it. */
void exec_failure_explain(const char *program, int error);
