/* SPDX-License-Identifier: Apache-2.0 */
/* The sizes of a secret, which the controller checks and the proxy relies on. */
#pragma once

#define SECRET_SIZE_MAX 16384

/* Anything shorter is not looked for in responses, since ordinary text would match it too. */
#define ECHO_SECRET_MIN 8
