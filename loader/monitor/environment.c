// SPDX-License-Identifier: Apache-2.0
#include "loader/monitor/environment.h"

#include "common/program.h"
#include "common/trust_variables.h"
#include "loader/monitor/monitor.h"
#include "loader/monitor/system_files.h"

#include <envz.h>

struct variables {
	char *bytes;
	size_t size;
	bool failed;
};

static void set(struct variables *variables, const char *name, const char *value)
{
	variables->failed |= envz_add(&variables->bytes, &variables->size, name, value) != 0;
}

static void set_defaults(struct variables *variables, const char *directory)
{
	const json_t *workload = plan_get("workload");
	char value[2 * PATH_MAX];

	set(variables, "HOME", system_files_home());
	set(variables, "USER", json_get_string(workload, "name"));
	set(variables, "LOGNAME", json_get_string(workload, "name"));
	set(variables, "SHELL", json_get_string(workload, "shell"));
	set(variables, "PATH", PROGRAM_DEFAULT_SEARCH);
	set(variables, "PWD", directory);
	for (size_t i = 0; i < ARRAY_SIZE(trust_variables); i++) {
		snprintf(value, sizeof(value), "%s%s/" TRUST_DIRECTORY "/%s",
			 trust_variables[i].prefix, json_string_value(plan_get("state")),
			 trust_variables[i].file);
		set(variables, trust_variables[i].name, value);
	}
}

char **environment_build(const char *directory)
{
	struct variables variables = {};
	const char *name;
	json_t *value;
	char **list;

	set_defaults(&variables, directory);
	for (char **entry = monitor.variables; *entry; entry++) {
		char *equals = strchr(*entry, '=');

		if (equals) {
			*equals = '\0';
			set(&variables, *entry, equals + 1);
		}
	}
	json_object_foreach((json_t *)plan_get("environment"), name, value)
		set(&variables, name, json_string_value(value) ?: "");

	list = variables.failed
		       ? NULL
		       : calloc(argz_count(variables.bytes, variables.size) + 1, sizeof(*list));
	if (list)
		argz_extract(variables.bytes, variables.size, list);
	return list;
}

const char *environment_get(char *const *environment, const char *name)
{
	for (; *environment; environment++) {
		const char *rest = after_prefix(*environment, name);

		if (rest && *rest == '=')
			return rest + 1;
	}
	return NULL;
}
