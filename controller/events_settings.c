// SPDX-License-Identifier: Apache-2.0
#include "controller/events_settings.h"

#include "common/file.h"
#include "controller/audit/format.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <syslog.h>

#define SETTINGS_NAME "settings.json"
#define SETTINGS_VERSION 1
#define SETTINGS_SIZE_MAX 4096
#define MEBIBYTE (1ULL << 20)
#define SIZE_MIB_DEFAULT 1024
#define SIZE_MIB_MIN 2
#define SIZE_MIB_MAX (1 << 20)

struct settings {
	json_int_t size_mib;
	struct sockaddr_un syslog; /* an empty path turns forwarding off */
};

static struct settings settings = { SIZE_MIB_DEFAULT, { .sun_family = AF_UNIX } };
static int syslog_socket = -1;
static uint64_t unforwarded;

/* Keys that are absent keep their values. */
static int parse(const json_t *object, struct settings *out, struct failure *failure)
{
	const char *path = json_get_string(object, "syslog");

	if (json_object_get(object, "max_size_mib"))
		out->size_mib = json_get_integer(object, "max_size_mib");
	if (out->size_mib < SIZE_MIB_MIN || out->size_mib > SIZE_MIB_MAX)
		return fail(failure, EINVAL, "the log's size must be from %d to %d MiB",
			    SIZE_MIB_MIN, SIZE_MIB_MAX);
	if (path && ((path[0] && path[0] != '/') || strlen(path) >= sizeof(out->syslog.sun_path)))
		return fail(failure, EINVAL,
			    "the syslog socket needs an absolute path shorter than %zu bytes",
			    sizeof(out->syslog.sun_path));
	if (path)
		memcpy(out->syslog.sun_path, path, strlen(path) + 1);
	return 0;
}

static json_t *to_json(const struct settings *values)
{
	return json_pack("{s:i, s:I, s:s}", "version", SETTINGS_VERSION, "max_size_mib",
			 values->size_mib, "syslog", values->syslog.sun_path);
}

int settings_load(uint64_t *ret_size_limit, struct failure *failure)
{
	AUTO(json_decref) json_t *stored = NULL;
	AUTO(free) char *text = NULL;
	int err = file_read(events_directory_fd(), SETTINGS_NAME, SETTINGS_SIZE_MAX, &text, NULL);

	if (!err)
		stored = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
	/* Falling back to the default size could delete records that were meant to be kept. */
	if (err != -ENOENT && (json_get_integer(stored, "version") != SETTINGS_VERSION ||
			       parse(stored, &settings, failure)))
		return fail(failure, EINVAL,
			    "%s/" AUDIT_DIRECTORY "/" SETTINGS_NAME
			    " is damaged or from a later osbpf; remove it to use the defaults",
			    controller.state_dir);
	*ret_size_limit = (uint64_t)settings.size_mib * MEBIBYTE;
	return 0;
}

static int change(struct request *request, const json_t *changes)
{
	AUTO(json_decref) json_t *stored = NULL;
	AUTO(free) char *text = NULL;
	struct settings wanted = settings;
	int err;

	if (!caller_is_root(&request->caller))
		return request_fail(request, EPERM, "only root may change the log's settings");
	err = parse(changes, &wanted, &request->failure);
	request->bad_input = err != 0;
	if (err)
		return err;

	stored = to_json(&wanted);
	text = json_dumps(stored, JSON_COMPACT);
	err = text ? file_replace(events_directory_fd(), SETTINGS_NAME, text, strlen(text),
				  S_IRUSR | S_IWUSR, SURVIVES_POWER_LOSS)
		   : -ENOMEM;
	if (err)
		return request_fail(request, err, "cannot store the log's settings: %m");

	/* Written under the old settings, so that syslog hears of being turned off. */
	events_note(AUDIT_KIND_POLICY, NULL, &request->caller, "log-settings",
		    "at most %lld MiB; syslog %s", wanted.size_mib,
		    wanted.syslog.sun_path[0] ? wanted.syslog.sun_path : "off");
	events_sync();
	settings = wanted;
	events_set_size_limit((uint64_t)settings.size_mib * MEBIBYTE);
	return 0;
}

static int handle_audit(struct request *request)
{
	const json_t *changes = json_object_get(request->message.body, "changes");
	int err = json_object_size(changes) ? change(request, changes) : 0;

	if (!err)
		json_object_set_new(request->reply.body, "settings", to_json(&settings));
	return err;
}
REQUEST_HANDLER("audit", handle_audit);

/* Not syslog(3), which would stop the controller whenever the daemon falls behind. */
void settings_forward(const struct audit_label *label, const struct audit_event *event,
		      uint64_t sequence)
{
	static struct audit_line line;
	int severity = event->verdict == AUDIT_VERDICT_ALLOWED ? LOG_INFO : LOG_WARNING;

	if (!settings.syslog.sun_path[0])
		return;
	if (syslog_socket < 0)
		syslog_socket = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	line.size = 0;
	line_add(&line, "<");
	line_add_number(&line, (uint64_t)(LOG_AUTHPRIV | severity));
	line_add(&line, ">osbpf: ");
	line_add_number(&line, sequence);
	line_add(&line, " ");
	audit_format_text(&line, label, event);
	if (sendto(syslog_socket, line.text, line.size, MSG_NOSIGNAL,
		   (const struct sockaddr *)&settings.syslog, sizeof(settings.syslog)) < 0)
		unforwarded++;
}

uint64_t settings_unforwarded(void)
{
	return unforwarded;
}
