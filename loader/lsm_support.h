/* SPDX-License-Identifier: Apache-2.0 */
/* What a kernel says about its security modules. Needs neither privilege nor libbpf. */
#pragma once

#include "common/util.h"

#define LSM_LIST_MAX 256

/*
 * Whether the kernel was booted with a list of modules that lacks "bpf". If so, gives the boot
 * parameter that keeps those modules and adds it. False also where the list cannot be read.
 */
bool lsm_boot_lacks_bpf(char ret_parameter[LSM_LIST_MAX]);
