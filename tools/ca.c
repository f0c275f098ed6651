// SPDX-License-Identifier: Apache-2.0
#include "common/file.h"
#include "common/instance.h"
#include "common/trust.h"
#include "tools/command.h"

#define TRUST_FILE_SIZE_MAX (16U << 20)
/* Debian's way to add to the system's roots. */
#define SYSTEM_DIRECTORY "/usr/local/share/ca-certificates"
#define SYSTEM_UPDATER "/usr/sbin/update-ca-certificates"

enum action {
	ACTION_PRINT,
	ACTION_PATH = 'p',
	ACTION_INSTALL = 'i',
	ACTION_UNINSTALL = 'u',
};

struct choice {
	enum action action;
	const char *file;
};

static const struct argp_option options[] = {
	{ .name = "bundle",
	  'b',
	  .doc = "The host's roots together with the CA, for SSL_CERT_FILE" },
	{ .name = "java", 'j', .doc = "The same as a Java truststore" },
	{ .name = "path", ACTION_PATH, .doc = "Print where the file is, not what it holds" },
	{ .name = "install",
	  ACTION_INSTALL,
	  .doc = "Make every program on this host trust the CA (root only)" },
	{ .name = "uninstall", ACTION_UNINSTALL, .doc = "Undo --install" },
	{},
};

static error_t parse_option(int key, char *argument UNUSED, struct argp_state *state)
{
	struct choice *choice = state->input;

	switch (key) {
	case 'b':
	case 'j':
		choice->file = key == 'b' ? TRUST_BUNDLE : TRUST_JAVA_STORE;
		return 0;
	case ACTION_PATH:
	case ACTION_INSTALL:
	case ACTION_UNINSTALL:
		if (choice->action)
			argp_error(state, "give only one of --path, --install and --uninstall");
		choice->action = key;
		return 0;
	case ARGP_KEY_END:
		if (choice->action != ACTION_PRINT && choice->action != ACTION_PATH &&
		    !streq(choice->file, TRUST_CERTIFICATE))
			argp_error(state, "only the CA itself can be installed");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

/* Each instance has a file of its own, named after its directory. NULL removes it. */
static int update_system(const char *certificate, size_t size)
{
	AUTO(close) int directory = open(SYSTEM_DIRECTORY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	char name[NAME_MAX];
	int err = directory < 0 ? -errno : 0;

	snprintf(name, sizeof(name), "osbpf%.200s.crt", instance_dir());
	for (char *slash = name; (slash = strchr(slash, '/'));)
		*slash = '-';

	if (!err && certificate)
		err = file_replace(directory, name, certificate, size, 0644, SURVIVES_POWER_LOSS);
	else if (!err && unlinkat(directory, name, 0) && errno != ENOENT)
		err = -errno;
	if (err) {
		report("cannot change %s: %s; %s", SYSTEM_DIRECTORY, strerror(-err),
		       err == -ENOENT
			       ? "add the output of `osbpf ca` to this system's roots yourself"
			       : "run this as root");
		return EXIT_FAILURE;
	}
	/* Only a fresh start drops the links to a removed certificate. */
	execl(SYSTEM_UPDATER, SYSTEM_UPDATER, certificate ? NULL : "--fresh", NULL);
	report("cannot run %s: %m", SYSTEM_UPDATER);
	return EXIT_FAILURE;
}

static int ca_main(int argc, char **argv)
{
	const struct argp argp = {
		options, parse_option,
		.doc = "Print or install the certificate authority behind inspected connections. "
		       "`osbpf run` gives it to its command; an attached process needs it from you."
	};
	struct choice choice = { .file = TRUST_CERTIFICATE };
	AUTO(free) char *contents = NULL;
	char path[PATH_MAX];
	size_t size;
	int err;

	argp_parse(&argp, argc, argv, 0, NULL, &choice);
	if (choice.action == ACTION_UNINSTALL)
		return update_system(NULL, 0);

	snprintf(path, sizeof(path), "%s/%s/%s", instance_dir(), TRUST_DIRECTORY, choice.file);
	err = file_read(AT_FDCWD, path, TRUST_FILE_SIZE_MAX, &contents, &size);
	if (err) {
		report("cannot read %s: %s%s", path, strerror(-err),
		       err == -ENOENT ? "; `osbpf start` makes the CA" : "");
		return EXIT_FAILURE;
	}
	if (choice.action == ACTION_INSTALL)
		return update_system(contents, size);
	if (choice.action == ACTION_PATH)
		return puts(path) < 0 ? EXIT_FAILURE : 0;
	return fd_write_all(STDOUT_FILENO, contents, size) ? EXIT_FAILURE : 0;
}

COMMAND("ca", "Print or install the instance's certificate authority", ca_main);
