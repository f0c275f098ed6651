/* SPDX-License-Identifier: Apache-2.0 */
/* The workload's environment. */
#pragma once

/*
 * osbpf's own variables, then the caller's, then the providers' placeholders; the last of a name
 * wins. NULL if memory runs out. It is never freed, and never becomes the monitor's own.
 */
char **environment_build(const char *directory);

/* NULL when it is not set. */
const char *environment_get(char *const *environment, const char *name);
