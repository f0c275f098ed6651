// SPDX-License-Identifier: Apache-2.0
/* `sbatch --osbpf-policy=FILE`: the broker's way of submitting, without the section's limits. */
#include "tools/policy_options.h"
#include "tools/run_launch.h"
#include "tools/slurm/modes.h"
#include "tools/slurm/request.h"

static bool asks_for_gpus(const struct slurm_options *options)
{
	return strstr(slurm_option(options, "gres") ?: "", "gpu") ||
	       slurm_option(options, "gpus") || slurm_option(options, "gpus-per-node") ||
	       slurm_option(options, "gpus-per-task");
}

static int load_policy(struct slurm_request *request)
{
	const char *path = slurm_option(&request->options, "osbpf-policy");
	const char *directory = slurm_callers_option(&request->options, "chdir") ?: ".";
	AUTO(message_clear) struct message question = client_request("slurm");
	char workdir[PATH_MAX];

	if (!path)
		return fail(&request->failure, EINVAL,
			    "write --osbpf-policy in full, before the script");
	if (!realpath(directory, workdir))
		return fail(&request->failure, errno, "%s: %m", directory);
	if (policy_options_add_file(&question, path))
		return fail(&request->failure, EINVAL, "no job was submitted");
	json_object_set_new(question.body, "default_workdir", json_string(workdir));
	json_object_set_new(question.body, "default_home", json_string(getenv("HOME")));
	json_object_set_new(question.body, "settings",
			    json_pack("{s:b}", "gpu", asks_for_gpus(&request->options)));
	return request_ask_policy(request, question.body, question.fds, question.fd_count);
}

/* The script may not help itself to the person's other variables, or to their other jobs. */
static int check_script(struct slurm_request *request)
{
	const struct slurm_options *options = &request->options;
	AUTO(free) slurm_words names = { 0 };

	if (!slurm_callers_option(options, "export"))
		slurm_split_export(slurm_option(options, "export") ?: "", &request->arena, &names);
	VECTOR_FOREACH(name, &names)
		if (getenv(*name) && !launch_inherits(arena_format(&request->arena, "%s=", *name)))
			return fail(
				&request->failure, EINVAL,
				"the script asks for your %s; to allow that, give --export on the command line",
				*name);
	return slurm_callers_option(options, "dependency") ? 0 : slurm_check_dependency(request);
}

int person_main(char **arguments)
{
	AUTO(request_clear)
	struct slurm_request request = { .call.by_person = true, .stdio = { 0, 1, 2 } };
	int status = request_gather(&request, SLURM_SBATCH, arguments);

	status = status
			 ?: slurm_options_parse(&request.call, &request.arena, &request.options,
						&request.failure);
	status = status ?: load_policy(&request);
	request.tag = request_make_tag(&request, "sbatch", NULL);
	status = status ?: check_script(&request);
	status = status ?: slurm_submit_job(&request);
	return status < 0 ? request_report(&request) : status;
}
