/* SPDX-License-Identifier: Apache-2.0 */
/* The image's grants as a Landlock ruleset. seal.h takes away what Landlock cannot. */
#pragma once

/* Returns the ruleset. Call once the view is complete. */
int landlock_build(void);

/* In the workload, with no_new_privs set. */
int landlock_enforce(int ruleset);
