/* SPDX-License-Identifier: Apache-2.0 */
/* What else the kernel runs in order to run a file. */
#pragma once

#include "common/util.h"

/* How much of a script the kernel reads to find its interpreter. */
#define INTERPRETER_SIZE_MAX 256

/* Whether the file is a script; if so, gives the first word after "#!". */
bool interpreter_of_script(int fd, char ret_path[INTERPRETER_SIZE_MAX]);

/* Whether a real path is that of one of the system's dynamic loaders. */
bool interpreter_is_loader(const char *path);
