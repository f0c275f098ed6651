// SPDX-License-Identifier: Apache-2.0
#include "controller/daemon.h"

#include "common/file.h"
#include "common/instance.h"
#include "common/text.h"

#include <fnmatch.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>

#define LOCK_FILE "controller.lock"
#define LOG_FILE "controller.log"
#define LOG_SIZE_MAX (4 << 20)
#define STATE_DIR_MODE 0711

struct controller controller;

/* Held until the process ends. Once the controller serves, it also holds its pid. */
static int lock_fd = -1;
static int ready_pipe = -1;
static int starter_stderr = -1;
static bool logs_to_file;

void controller_warn(const char *format, ...)
{
	char stamp[sizeof("2000-01-01T00:00:00Z")];
	time_t now = time(NULL);
	va_list arguments;
	struct failure line;

	va_start(arguments, format);
	vsnprintf(line.text, sizeof(line.text), format, arguments);
	va_end(arguments);

	if (logs_to_file && lseek(STDERR_FILENO, 0, SEEK_END) > LOG_SIZE_MAX &&
	    ftruncate(STDERR_FILENO, 0))
		return;
	strftime(stamp, sizeof(stamp), "%FT%TZ", gmtime(&now));
	fprintf(stderr, "%s osbpf-controller: ", stamp);
	text_print(stderr, line.text);
	fputc('\n', stderr);
}

static bool is_setting(const char *assignment)
{
	static const char *const settings[] = { "OSBPF_*",   "SSL_CERT_*",    "*_proxy=*",
						"*_PROXY=*", "RES_OPTIONS=*", "*SAN_OPTIONS=*" };

	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		if (fnmatch(settings[i], assignment, 0) == 0)
			return true;
	return false;
}

/* The starting shell may hold keys, which the proxy and the monitors would inherit. */
static void clean_environment(void)
{
	char **kept = environ;

	for (char **entry = environ; *entry; entry++) {
		if (is_setting(*entry))
			*kept++ = *entry;
		else
			explicit_bzero(*entry, strlen(*entry));
	}
	*kept = NULL;
}

static void shed_inheritance(void)
{
	struct rlimit files;
	sigset_t none;

	closefrom(STDERR_FILENO + 1);
	/* Fills in those of the three standard descriptors that are closed. */
	for (int fd = 0; fd >= 0 && fd <= STDERR_FILENO;)
		fd = open("/dev/null", O_RDWR);
	closefrom(STDERR_FILENO + 1);

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	for (int number = 1; number < NSIG; number++)
		signal(number, number == SIGPIPE || number == SIGXFSZ ? SIG_IGN : SIG_DFL);

	if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
		files.rlim_cur = files.rlim_max;
		setrlimit(RLIMIT_NOFILE, &files);
	}
	umask(022);
	clean_environment();
}

static int open_state_dir(struct failure *failure)
{
	const char *path = instance_dir();
	struct stat status;

	if (mkdir(path, STATE_DIR_MODE) && errno != EEXIST)
		return fail(failure, errno, "cannot create the state directory %s: %m", path);
	controller.state_dir = realpath(path, NULL);
	controller.state_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (!controller.state_dir || controller.state_fd < 0 || fstat(controller.state_fd, &status))
		return fail(failure, errno, "cannot open the state directory %s: %m", path);
	if (status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH))
		return fail(failure, EPERM,
			    "the state directory %s must be root's, and writable by no one else",
			    path);
	if (fchmod(controller.state_fd, STATE_DIR_MODE) ||
	    setenv(INSTANCE_VARIABLE, controller.state_dir, true))
		return fail(failure, errno, "cannot use the state directory %s: %m", path);
	return 0;
}

/*
 * Huge pages would double the memory at rest. This comes before the other constructors, since one
 * write to a static variable would bring one in. Workloads get them back.
 */
__attribute__((constructor(101))) static void avoid_huge_pages(void)
{
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
}

int daemon_claim_instance(struct failure *failure)
{
	int err;

	if (getuid() || geteuid())
		return fail(failure, EPERM, "the controller must run as root");
	shed_inheritance();
	err = open_state_dir(failure);
	if (err)
		return err;
	/* No core file or debugger gets the secrets. */
	if (chdir("/") || prctl(PR_SET_DUMPABLE, 0))
		return fail(failure, errno, "cannot set up the process: %m");

	lock_fd = openat(controller.state_fd, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	if (lock_fd < 0 || flock(lock_fd, LOCK_EX | LOCK_NB))
		return fail(failure, errno, "cannot lock %s/" LOCK_FILE ": %m",
			    controller.state_dir);
	return 0;
}

/* The starter's stderr may be a pipe that someone reads to its end: no child may inherit it. */
static int redirect_stdio(struct failure *failure)
{
	AUTO(close) int null_fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	AUTO(close)
	int log_fd = openat(controller.state_fd, LOG_FILE,
			    O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

	starter_stderr = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	if (MIN(MIN(null_fd, log_fd), starter_stderr) < 0 || dup2(null_fd, STDIN_FILENO) < 0 ||
	    dup2(null_fd, STDOUT_FILENO) < 0 || dup2(log_fd, STDERR_FILENO) < 0)
		return fail(failure, errno, "cannot open %s/" LOG_FILE ": %m",
			    controller.state_dir);
	logs_to_file = true;
	return 0;
}

int daemon_fork(struct failure *failure)
{
	int ends[2];
	pid_t child;

	if (pipe2(ends, O_CLOEXEC) || (child = fork()) < 0)
		return fail(failure, errno, "cannot fork: %m");
	close(ends[child ? 1 : 0]);
	if (child)
		_exit(TEMP_FAILURE_RETRY(read(ends[0], &(char){ 0 }, 1)) == 1 ? 0 : EXIT_FAILURE);
	ready_pipe = ends[1];
	setsid();
	return redirect_stdio(failure);
}

void daemon_announce_ready(void)
{
	AUTO(close) int ready_fd = MOVE_FD(ready_pipe);

	if (ftruncate(lock_fd, 0) || dprintf(lock_fd, "%d\n", getpid()) < 0)
		controller_warn("cannot write " LOCK_FILE ": %m");
	close_at_scope_end(&starter_stderr);
	if (ready_fd >= 0)
		fd_write_all(ready_fd, "", 1);
}

void daemon_announce_failure(const struct failure *failure)
{
	dprintf(starter_stderr < 0 ? STDERR_FILENO : starter_stderr,
		"osbpf: the controller cannot start: %s\n", failure->text);
}
