// SPDX-License-Identifier: Apache-2.0
#include "common/slurm.h"

#define DIGITS_MAX 9
#define CLOCK_FIELDS_MAX 3
#define MINUTE 60U
#define HOUR 3600U
#define DAY 86400U

const char *const slurm_command_names[SLURM_COMMAND_COUNT] = {
	[SLURM_SBATCH] = "sbatch",
	[SLURM_SRUN] = "srun",
	[SLURM_SQUEUE] = "squeue",
	[SLURM_SCANCEL] = "scancel",
};

bool slurm_take_number(const char **text, uint32_t *ret_number)
{
	size_t length = strspn(*text, "0123456789");

	if (!length || length > DIGITS_MAX)
		return false;
	*ret_number = (uint32_t)strtoul(*text, NULL, 10);
	*text += length;
	return true;
}

int slurm_parse_time(const char *text, uint32_t *ret_minutes)
{
	uint32_t days = 0, fields[CLOCK_FIELDS_MAX];
	bool has_days = strchr(text, '-');
	uint64_t seconds, unit;
	size_t count = 0;

	if (has_days && (!slurm_take_number(&text, &days) || !(text = after_prefix(text, "-"))))
		return -EINVAL;
	while (count < CLOCK_FIELDS_MAX && (!count || *text == ':')) {
		text += count > 0;
		if (!slurm_take_number(&text, &fields[count++]))
			return -EINVAL;
	}
	seconds = (uint64_t)days * DAY;
	unit = has_days || count == CLOCK_FIELDS_MAX ? HOUR : MINUTE;
	for (size_t i = 0; i < count; i++, unit /= MINUTE)
		seconds += fields[i] * unit;
	if (*text || !seconds || seconds > (uint64_t)SLURM_MINUTES_MAX * MINUTE)
		return -EINVAL;
	*ret_minutes = (uint32_t)howmany(seconds, MINUTE);
	return 0;
}
