// SPDX-License-Identifier: Apache-2.0
/*
 * The SPANK plugin. What Slurm runs for a confined job is a stub that does nothing by itself (see
 * submit.c), and this plugin hands it the launcher. So a node without the plugin runs nothing.
 */
#include "common/instance.h"
#include "tools/slurm/protocol.h"

#include <dlfcn.h>
#include <slurm/spank.h>
#include <sys/stat.h>

SPANK_PLUGIN(osbpf, 1)

/* glibc passes them to a library's constructors too. */
static char **program_arguments;
static int program_argument_count;

__attribute__((constructor)) static void keep_arguments(int argc, char **argv)
{
	program_argument_count = argc;
	program_arguments = argv;
}

static const char *state_dir = INSTANCE_DEFAULT_DIR;
static char launcher[PATH_MAX];

/* It is installed beside the plugin. */
static bool find_launcher(void)
{
	const char *slash;
	Dl_info self;

	if (!dladdr(launcher, &self) || !(slash = strrchr(self.dli_fname, '/')))
		return false;
	snprintf(launcher, sizeof(launcher), "%.*s/" SLURM_PROGRAM, (int)(slash - self.dli_fname),
		 self.dli_fname);
	if (access(launcher, X_OK) == 0)
		return true;
	slurm_error("osbpf: cannot use %s: %s", launcher, strerror(errno));
	return false;
}

/* sbatch has no way for a plugin to replace the script, so osbpf-slurm takes the call over. */
static int take_over(int value UNUSED, const char *policy UNUSED, int is_remote)
{
	AUTO(free) char **words = calloc((size_t)program_argument_count + 2, sizeof(*words));

	if (is_remote || !words || !find_launcher() || setenv(INSTANCE_VARIABLE, state_dir, 1))
		return -1;
	words[0] = launcher;
	words[1] = (char *)"submit";
	for (int i = 1; i < program_argument_count; i++)
		words[i + 1] = program_arguments[i];
	execv(launcher, words);
	slurm_error("osbpf: cannot start %s: %s", launcher, strerror(errno));
	return -1;
}

static bool is_script(const char *word)
{
	struct stat status;
	char start[2];
	AUTO(close)
	int fd = stat(word, &status) == 0 && S_ISREG(status.st_mode)
			 ? open(word, O_RDONLY | O_CLOEXEC)
			 : -1;

	return fd >= 0 && read(fd, start, sizeof(start)) == sizeof(start) &&
	       !memcmp(start, "#!", sizeof(start));
}

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
	static struct spank_option options[] = {
		{ (char *)"osbpf-policy", (char *)"FILE",
		  (char *)"confine the job by this osbpf policy", .has_arg = 1, .cb = take_over },
		{ (char *)SLURM_PLUGIN_OPTION, .usage = (char *)"given by osbpf itself" },
	};

	for (int i = 0; i < argc; i++) {
		const char *given = after_prefix(argv[i], "state_dir=");

		if (!given) {
			slurm_error("osbpf: unknown argument %s in plugstack.conf", argv[i]);
			return -1;
		}
		state_dir = given;
	}
	/* salloc and srun must refuse an option that they would not honour. */
	if (spank_context() != S_CTX_ALLOCATOR || !streq(program_invocation_short_name, "sbatch"))
		return 0;
	/*
	 * By the time that it calls back, sbatch has read a script from stdin. What follows a
	 * script is its own; if that word was really an option's value, the callback still comes.
	 */
	for (int i = 1; i < program_argument_count && !is_script(program_arguments[i]); i++)
		if (after_prefix(program_arguments[i], "--osbpf-policy"))
			return take_over(0, NULL, false);
	return spank_option_register(spank, &options[0]) ||
			       spank_option_register(spank, &options[1])
		       ? -1
		       : 0;
}

int slurm_spank_task_init(spank_t spank, int argc UNUSED, char **argv UNUSED)
{
	char tag[1];

	if (spank_getenv(spank, SLURM_TAG_VARIABLE, tag, sizeof(tag)) == ESPANK_ENV_NOEXIST)
		return 0;
	return !find_launcher() || spank_setenv(spank, INSTANCE_VARIABLE, state_dir, 1) ||
			       spank_setenv(spank, SLURM_LAUNCHER_VARIABLE, launcher, 1)
		       ? -1
		       : 0;
}
