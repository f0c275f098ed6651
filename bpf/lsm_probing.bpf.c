// SPDX-License-Identifier: GPL-2.0-only
/* The LSM programs that read the kernel through a helper, for Linux 6.1 to 6.8. */
#define LSM_DIRECT_READS 0

#include "bpf/lsm_descriptors.h"
#include "bpf/lsm_processes.h"

char LICENSE[] SEC("license") = "GPL";
