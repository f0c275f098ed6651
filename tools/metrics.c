// SPDX-License-Identifier: Apache-2.0
/* The Prometheus text format. A sandbox's name never needs escaping in a label. */
#include "common/file.h"
#include "tools/client.h"

#include <libgen.h>

#define OUTPUT_MODE 0644

static void declare(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void begin_sample(FILE *out, const char *name, const json_t *source)
{
	fprintf(out, "%s{sandbox=\"%s\",owner=\"%lld\"", name, json_get_string(source, "name"),
		json_get_integer(source, "owner"));
}

static void print_events(FILE *out, const json_t *sources)
{
	const json_t *source, *entry;
	size_t i, j;

	declare(out, "osbpf_events_total", "counter", "Events since the controller started.");
	json_array_foreach(sources, i, source) {
		json_array_foreach(json_object_get(source, "counts"), j, entry) {
			begin_sample(out, "osbpf_events_total", source);
			fprintf(out, ",kind=\"%s\",verdict=\"%s\"} %lld\n",
				json_get_string(entry, "kind"), json_get_string(entry, "verdict"),
				json_get_integer(entry, "count"));
		}
	}
}

static void print_metrics(FILE *out, const json_t *activity)
{
	static const struct {
		const char *key, *name, *type, *help;
	} numbers[] = {
		{ "lost", "osbpf_events_lost_total", "counter", "Events that were not recorded." },
		{ "revision", "osbpf_policy_revision", "gauge", "The policy that is in force." },
	};
	const json_t *sources = json_object_get(activity, "sources"), *source;
	size_t i, sandboxes = 0;

	print_events(out, sources);
	for (size_t n = 0; n < ARRAY_SIZE(numbers); n++) {
		declare(out, numbers[n].name, numbers[n].type, numbers[n].help);
		json_array_foreach(sources, i, source) {
			begin_sample(out, numbers[n].name, source);
			fprintf(out, "} %lld\n", json_get_integer(source, numbers[n].key));
		}
	}

	json_array_foreach(sources, i, source)
		sandboxes += json_get_integer(source, "id") != 0;
	declare(out, "osbpf_sandboxes", "gauge", "Loaded sandboxes.");
	fprintf(out, "osbpf_sandboxes %zu\n", sandboxes);
	declare(out, "osbpf_proposals_pending", "gauge", "Proposals that await a decision.");
	fprintf(out, "osbpf_proposals_pending %zu\n",
		json_array_size(json_object_get(activity, "proposals")));
	declare(out, "osbpf_syslog_dropped_total", "counter", "Records that syslog did not take.");
	fprintf(out, "osbpf_syslog_dropped_total %lld\n",
		json_get_integer(activity, "unforwarded"));
}

static int write_file(const char *path, const json_t *activity)
{
	AUTO(free) char *text = NULL, *directory = strdup(path), *name = strdup(path);
	AUTO(close) int dir_fd = -1;
	size_t size;
	FILE *out = directory && name ? open_memstream(&text, &size) : NULL;

	if (!out)
		return -ENOMEM;
	print_metrics(out, activity);
	if (fclose(out))
		return -ENOMEM;
	dir_fd = open(dirname(directory), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir_fd < 0)
		return -errno;
	return file_replace(dir_fd, basename(name), text, size, OUTPUT_MODE, SURVIVES_CRASH);
}

static error_t parse_option(int key, char *argument, struct argp_state *state)
{
	if (key != 'o')
		return ARGP_ERR_UNKNOWN;
	*(char **)state->input = argument;
	return 0;
}

static int metrics_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ .name = "output",
		  'o',
		  "FILE",
		  .doc = "Replace FILE in one step, for the node exporter's textfile collector" },
		{},
	};
	static const struct argp argp = { options, parse_option,
					  .doc = "Print metrics for Prometheus." };
	AUTO(message_clear) struct message request = client_request("activity");
	AUTO(message_clear) struct message reply = {};
	char *path = NULL;
	int status, err = 0;

	argp_parse(&argp, argc, argv, 0, NULL, &path);
	json_object_set_new(request.body, "proposals", json_true());
	status = client_call(&request, CLIENT_NEEDS_RUNNING, &reply);
	if (status)
		return status;
	if (path)
		err = write_file(path, reply.body);
	else
		print_metrics(stdout, reply.body);
	if (err)
		report("cannot write %s: %s", path, strerror(-err));
	return err ? EXIT_FAILURE : 0;
}
COMMAND("metrics", "Print metrics for Prometheus", metrics_main);
