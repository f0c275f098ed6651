// SPDX-License-Identifier: Apache-2.0
#include "common/audit_event.h"
#include "common/text.h"
#include "tools/client.h"

#include <poll.h>
#include <pwd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>
#include <time.h>

#define REFRESH_MS 1000
#define RECENT_NS (15ULL * 60 * AUDIT_SECOND)
#define ROWS_WITHOUT_TERMINAL 60
/* The title, and a blank line and a heading for each of three tables. */
#define FIXED_ROWS 7

/* The other screen, with no cursor, and long lines cut rather than wrapped. */
#define ENTER_SCREEN "\033[?1049h\033[?25l\033[?7l"
#define LEAVE_SCREEN "\033[?7h\033[?25h\033[?1049l"
#define HOME "\033[H"
#define CLEAR_LINE "\033[K"
#define CLEAR_REST "\033[J"
#define HEADING "\033[7m"
#define PLAIN "\033[m"

struct sample {
	struct message reply;
	uint64_t time_ns;
};

struct screen {
	bool is_terminal;
	size_t rows, columns, used;
};

struct violation {
	const char *sandbox;
	const json_t *item;
};

static int take_sample(struct sample *sample)
{
	AUTO(message_clear) struct message request = client_request("activity");

	message_clear(&sample->reply);
	sample->time_ns = audit_now();
	json_object_set_new(request.body, "since",
			    json_integer((json_int_t)(sample->time_ns - RECENT_NS)));
	json_object_set_new(request.body, "proposals", json_true());
	return client_call(&request, CLIENT_NEEDS_RUNNING, &sample->reply);
}

static void row(struct screen *screen, bool heading, const char *format, ...) PRINTF_LIKE(3);

/* The controller has escaped every text. */
static void row(struct screen *screen, bool heading, const char *format, ...)
{
	AUTO(free) char *text = NULL;
	va_list arguments;

	va_start(arguments, format);
	text = text_vformat(format, arguments);
	va_end(arguments);

	if (!text || screen->used++ >= screen->rows)
		return;
	if (screen->is_terminal)
		printf("%s" CLEAR_LINE "%s%-*s" PLAIN, screen->used > 1 ? "\n" : "",
		       heading ? HEADING : "", heading ? (int)screen->columns : 0, text);
	else
		puts(text);
}

/* Of the workload's own doing. */
static json_int_t total(const json_t *source, const char *verdict)
{
	const json_t *entry;
	json_int_t sum = 0;
	size_t i;

	json_array_foreach(json_object_get(source, "counts"), i, entry) {
		const char *kind = json_get_string(entry, "kind");

		if (streq(json_get_string(entry, "verdict"), verdict) && !streq(kind, "policy") &&
		    !streq(kind, "lifecycle"))
			sum += json_get_integer(entry, "count");
	}
	return sum;
}

static const json_t *sources_of(const struct sample *sample)
{
	return json_object_get(sample->reply.body, "sources");
}

static double rate(const json_t *source, const char *verdict, const struct sample *now,
		   const struct sample *before)
{
	json_int_t count = total(source, verdict);
	const json_t *earlier;
	size_t i;

	if (!before->reply.body)
		return 0;
	json_array_foreach(sources_of(before), i, earlier)
		if (json_get_integer(earlier, "id") == json_get_integer(source, "id"))
			count -= total(earlier, verdict);
	return (double)MAX(count, 0) * AUDIT_SECOND / (double)(now->time_ns - before->time_ns);
}

static void draw_sandboxes(struct screen *screen, const struct sample *now,
			   const struct sample *before)
{
	size_t i, shown = 0, room = (MAX(screen->rows, FIXED_ROWS) - FIXED_ROWS) / 2;
	const json_t *source;

	row(screen, true, "%-18s %-8s %4s %9s %8s %9s %7s %6s", "SANDBOX", "OWNER", "REV",
	    "ALLOWED/s", "DENIED/s", "ALLOWED", "DENIED", "LOST");
	json_array_foreach(sources_of(now), i, source) {
		const struct passwd *owner;

		if (!json_get_integer(source, "id") || shown++ >= room)
			continue;
		owner = getpwuid((uid_t)json_get_integer(source, "owner"));
		row(screen, false, "%-18.18s %-8.8s %4lld %9.0f %8.0f %9lld %7lld %6lld",
		    json_get_string(source, "name"), owner ? owner->pw_name : "?",
		    json_get_integer(source, "revision"), rate(source, "allowed", now, before),
		    rate(source, "denied", now, before), total(source, "allowed"),
		    total(source, "denied"), json_get_integer(source, "lost"));
	}
	if (shown > room)
		row(screen, false, "and %zu more", shown - room);
}

static void draw_proposals(struct screen *screen, const struct sample *now)
{
	const json_t *proposals = json_object_get(now->reply.body, "proposals"), *proposal;
	size_t i, room = (screen->rows - MIN(screen->used, screen->rows)) / 3;

	row(screen, true, "%-8s %-18s PENDING PROPOSAL (%zu; see `osbpf proposals`)", "ID",
	    "SANDBOX", json_array_size(proposals));
	json_array_foreach(proposals, i, proposal)
		if (i < room)
			row(screen, false, "%-8s %-18.18s %s", json_get_string(proposal, "id"),
			    json_get_string(proposal, "sandbox"),
			    json_get_string(proposal, "summary"));
}

static int newest_first(const void *left, const void *right)
{
	json_int_t a = json_get_integer(((const struct violation *)left)->item, "last_ns");
	json_int_t b = json_get_integer(((const struct violation *)right)->item, "last_ns");

	return (a < b) - (a > b);
}

static const char *clock_time(uint64_t time_ns)
{
	static char text[sizeof("23:59:59")];
	time_t seconds = (time_t)(time_ns / AUDIT_SECOND);

	strftime(text, sizeof(text), "%T", localtime(&seconds));
	return text;
}

static void draw_violations(struct screen *screen, const struct sample *now)
{
	AUTO(free) struct violation *all = NULL;
	const json_t *source, *item;
	size_t i, j, count = 0;

	row(screen, true, "%-8s %-18s %7s RECENT DENIAL", "TIME", "SANDBOX", "COUNT");
	json_array_foreach(sources_of(now), i, source)
		count += json_array_size(json_object_get(source, "recent"));
	all = calloc(count + 1, sizeof(*all));
	if (!all)
		return;
	count = 0;
	json_array_foreach(sources_of(now), i, source)
		json_array_foreach(json_object_get(source, "recent"), j, item)
			all[count++] = (struct violation){ json_get_string(source, "name"), item };
	qsort(all, count, sizeof(*all), newest_first);

	for (i = 0; i < count && screen->used < screen->rows; i++) {
		const char *binary = json_get_string(all[i].item, "binary");

		item = all[i].item;
		row(screen, false, "%-8s %-18.18s %7lld %s%s%s%s",
		    clock_time((uint64_t)json_get_integer(item, "last_ns")), all[i].sandbox,
		    json_get_integer(item, "count"),
		    streq(json_get_string(item, "verdict"), "denied") ? "" : "(audit only) ",
		    json_get_string(item, "action"), *binary ? " by " : "", binary);
	}
}

static void draw(bool is_terminal, const struct sample *now, const struct sample *before)
{
	struct screen screen = { .is_terminal = is_terminal, .rows = ROWS_WITHOUT_TERMINAL };
	struct winsize size;

	if (is_terminal && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) && size.ws_row) {
		screen.rows = size.ws_row;
		screen.columns = size.ws_col;
	}
	fputs(is_terminal ? HOME : "", stdout);
	row(&screen, false, "osbpf top  %s%s", clock_time(now->time_ns),
	    is_terminal ? "  (q quits)" : "");
	row(&screen, false, "%s", "");
	draw_sandboxes(&screen, now, before);
	row(&screen, false, "%s", "");
	draw_proposals(&screen, now);
	row(&screen, false, "%s", "");
	draw_violations(&screen, now);
	fputs(is_terminal ? CLEAR_REST : "", stdout);
	fflush(stdout);
}

static bool wait_unless_quitting(int signal_fd)
{
	struct pollfd inputs[] = { { signal_fd, POLLIN, 0 }, { STDIN_FILENO, POLLIN, 0 } };
	char key;

	poll(inputs, ARRAY_SIZE(inputs), REFRESH_MS);
	return !inputs[0].revents &&
	       (!inputs[1].revents || (read(STDIN_FILENO, &key, 1) == 1 && key != 'q'));
}

static int run_live(struct sample *now, struct sample *before, const struct termios *saved)
{
	AUTO(close) int signal_fd = -1;
	struct termios keys = *saved;
	sigset_t signals;
	int status = 0;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGQUIT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
	keys.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
	keys.c_cc[VSUSP] = _POSIX_VDISABLE;
	tcsetattr(STDIN_FILENO, TCSANOW, &keys);
	fputs(ENTER_SCREEN, stdout);

	for (draw(true, now, before); !status && wait_unless_quitting(signal_fd);) {
		message_clear(&before->reply);
		*before = MOVE_LEAVING(*now, (struct sample){});
		status = take_sample(now);
		if (!status)
			draw(true, now, before);
	}

	fputs(LEAVE_SCREEN, stdout);
	fflush(stdout);
	tcsetattr(STDIN_FILENO, TCSANOW, saved);
	if (status)
		report("the controller stopped answering");
	return status;
}

static int run_once(struct sample *first, struct sample *second, bool json)
{
	int status;

	if (json) {
		print_json(first->reply.body);
		return 0;
	}
	poll(NULL, 0, REFRESH_MS);
	status = take_sample(second);
	if (!status)
		draw(false, second, first);
	return status;
}

static error_t parse_option(int key, UNUSED char *argument, struct argp_state *state)
{
	if (key != '1' && key != 'j')
		return ARGP_ERR_UNKNOWN;
	*(int *)state->input = MAX(*(int *)state->input, key);
	return 0;
}

static int top_main(int argc, char **argv)
{
	static const struct argp_option options[] = {
		{ .name = "once", '1', .doc = "Watch for one second, print that, and exit" },
		{ .name = "json", 'j', .doc = "Print the counts as JSON, and exit" },
		{},
	};
	static const struct argp argp = {
		options, parse_option,
		.doc = "Watch sandboxes, their rates, pending proposals and recent denials."
	};
	struct sample samples[2] = {};
	struct termios saved;
	int mode = 0, status;

	argp_parse(&argp, argc, argv, 0, NULL, &mode);
	status = take_sample(&samples[0]);
	if (!status && !mode && isatty(STDOUT_FILENO) && !tcgetattr(STDIN_FILENO, &saved))
		status = run_live(&samples[0], &samples[1], &saved);
	else if (!status)
		status = run_once(&samples[0], &samples[1], mode == 'j');
	message_clear(&samples[0].reply);
	message_clear(&samples[1].reply);
	return status;
}
COMMAND("top", "Watch sandboxes and their denials", top_main);
