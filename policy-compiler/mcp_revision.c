/* SPDX-License-Identifier: Apache-2.0 */
/* What each revision of the Model Context Protocol defines. */
#include "policy-compiler/operation.h"

#define TOOL_NAME_MAX 128

#define ALL ((1U << MCP_REVISION_COUNT) - 1)
#define STATELESS (1U << MCP_2026_07_28)
#define WITH_SESSIONS (ALL & ~STATELESS)
#define WITH_TASKS (1U << MCP_2025_11_25)

static const char *const revision_names[MCP_REVISION_COUNT] = {
	[MCP_2025_03_26] = "2025-03-26",
	[MCP_2025_06_18] = "2025-06-18",
	[MCP_2025_11_25] = "2025-11-25",
	[MCP_2026_07_28] = "2026-07-28",
};

static const struct {
	const char *name;
	unsigned int revisions;
} core_methods[] = {
	{ "tools/call", ALL },
	{ "tools/list", ALL },
	{ "resources/list", ALL },
	{ "resources/templates/list", ALL },
	{ "resources/read", ALL },
	{ "prompts/list", ALL },
	{ "prompts/get", ALL },
	{ "completion/complete", ALL },
	{ "initialize", WITH_SESSIONS },
	{ "ping", WITH_SESSIONS },
	{ "logging/setLevel", WITH_SESSIONS },
	{ "resources/subscribe", WITH_SESSIONS },
	{ "resources/unsubscribe", WITH_SESSIONS },
	{ "notifications/initialized", WITH_SESSIONS },
	{ "notifications/cancelled", WITH_SESSIONS },
	{ "notifications/progress", WITH_SESSIONS },
	{ "notifications/roots/list_changed", WITH_SESSIONS },
	{ "tasks/get", WITH_TASKS },
	{ "tasks/result", WITH_TASKS },
	{ "tasks/list", WITH_TASKS },
	{ "tasks/cancel", WITH_TASKS },
	{ "notifications/tasks/status", WITH_TASKS },
	{ "server/discover", STATELESS },
	{ "subscriptions/listen", STATELESS },
};

int mcp_revision_from_name(const char *name)
{
	for (int revision = 0; revision < MCP_REVISION_COUNT; revision++)
		if (streq(name, revision_names[revision]))
			return revision;
	return -ENOENT;
}

const char *mcp_revision_name(enum mcp_revision revision)
{
	return revision_names[revision];
}

unsigned int mcp_method_revisions(const char *method)
{
	for (size_t i = 0; i < ARRAY_SIZE(core_methods); i++)
		if (streq(method, core_methods[i].name))
			return core_methods[i].revisions;
	return 0;
}

const char *mcp_core_method(size_t index)
{
	return index < ARRAY_SIZE(core_methods) ? core_methods[index].name : NULL;
}

bool mcp_tool_name_is_strict(const char *name)
{
	size_t length =
		strspn(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-");

	return length > 0 && length <= TOOL_NAME_MAX && name[length] == '\0';
}
