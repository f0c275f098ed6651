// SPDX-License-Identifier: GPL-2.0-only
/* The LSM programs that read the kernel with guarded loads, from Linux 6.9 on. */
#define LSM_DIRECT_READS 1

#include "bpf/lsm_descriptors.h"
#include "bpf/lsm_processes.h"

char LICENSE[] SEC("license") = "GPL";
