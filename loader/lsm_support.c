// SPDX-License-Identifier: Apache-2.0
#include "loader/lsm_support.h"

#include "common/file.h"

#define ACTIVE_MODULES "/sys/kernel/security/lsm"

bool lsm_boot_lacks_bpf(char ret_parameter[LSM_LIST_MAX])
{
	AUTO(free) char *modules = NULL;
	char list[LSM_LIST_MAX];

	if (file_read(AT_FDCWD, ACTIVE_MODULES, sizeof(list) - sizeof("lsm=,bpf"), &modules, NULL))
		return false;
	modules[strcspn(modules, "\n")] = '\0';
	snprintf(list, sizeof(list), ",%s,", modules);
	if (strstr(list, ",bpf,"))
		return false;
	snprintf(ret_parameter, LSM_LIST_MAX, "lsm=%s,bpf", modules);
	return true;
}
