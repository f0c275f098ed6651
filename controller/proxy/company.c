/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/company.h"

#include "controller/proxy/encoding.h"
#include "policy-compiler/address.h"

#define LOGIN_LENGTH_MAX 8192

struct bypass {
	struct authority authority; /* An empty host stands for `range`. */
	struct address_range range;
};

static struct company_proxy *for_tunnels, *for_plain_http;
static struct buffer bypasses;
static bool bypasses_all;

static const char *variable(const char *lower, const char *upper)
{
	const char *value = getenv(lower);

	if (!value || !*value)
		value = getenv(upper);
	return value && *value ? value : NULL;
}

static char *encode_login(const char *login, size_t length)
{
	AUTO(buffer_clear) struct buffer decoded = { 0 };
	AUTO(buffer_clear) struct buffer encoded = { 0 };

	append_percent_decoded(&decoded, login, length, false);
	if (!memchr(login, ':', length))
		append_text(&decoded, ":");
	append_base64(&encoded, decoded.data, decoded.length);
	return must(strdup(buffer_text(&encoded)));
}

/* The URL may hold a password, so no message repeats it. */
static int parse_proxy(const char *lower, const char *upper, struct failure *failure,
		       struct company_proxy **ret_proxy)
{
	const char *url = variable(lower, upper) ?: variable("all_proxy", "ALL_PROXY");
	AUTO(free) struct company_proxy *proxy = NULL;
	const char *start, *login_end, *host;

	if (!url) {
		*ret_proxy = NULL;
		return 0;
	}
	proxy = NEW(struct company_proxy);
	proxy->tls = after_prefix(url, "https://");
	start = after_prefix(url, proxy->tls ? "https://" : "http://") ?: url;
	login_end = strrchr(start, '@');
	host = login_end ? login_end + 1 : start;
	if (strstr(start, "://") || host - start > LOGIN_LENGTH_MAX ||
	    authority_parse(host, strcspn(host, "/"), &proxy->authority))
		return fail(
			failure, EINVAL,
			"$%s or $ALL_PROXY is not of the form http[s]://[USER:PASSWORD@]HOST[:PORT]",
			upper);

	if (proxy->authority.port == 0)
		proxy->authority.port = proxy->tls ? PORT_HTTPS : PORT_HTTP;
	proxy->login = login_end ? encode_login(start, (size_t)(login_end - start)) : NULL;
	if (!proxy->login)
		proxy->fields = must(strdup(""));
	else if (asprintf(&proxy->fields, "Proxy-Authorization: Basic %s\r\n", proxy->login) < 0)
		must(NULL);
	*ret_proxy = MOVE(proxy);
	return 0;
}

/* As other programs do, it skips what it cannot read: such a host goes through the proxy. */
static void parse_bypasses(const char *list)
{
	AUTO(free) char *copy = must(strdup(list));
	char *rest = copy, *entry;

	while ((entry = strsep(&rest, ", \t"))) {
		struct bypass bypass = {};

		bypasses_all |= streq(entry, "*");
		entry += strspn(entry, "*.");
		if (address_range_parse(entry, &bypass.range) == 0 ||
		    authority_parse(entry, strlen(entry), &bypass.authority) == 0)
			buffer_append(&bypasses, &bypass, sizeof(bypass));
	}
}

int company_init(struct failure *failure)
{
	buffer_clear(&bypasses);
	bypasses_all = false;
	parse_bypasses(variable("no_proxy", "NO_PROXY") ?: "");
	return parse_proxy("https_proxy", "HTTPS_PROXY", failure, &for_tunnels)
		       ?: parse_proxy("http_proxy", "HTTP_PROXY", failure, &for_plain_http);
}

static bool is_bypassed(const struct bypass *bypass, const struct destination *destination,
			const struct resolution *resolution)
{
	const struct authority *domain = &bypass->authority;
	size_t length = strlen(destination->host), domain_length = strlen(domain->host);
	const char *tail;

	if (domain_length == 0)
		return resolution->count &&
		       address_range_contains(&bypass->range, &resolution->addresses[0]);
	if (length < domain_length || (domain->port && domain->port != destination->port))
		return false;
	tail = destination->host + length - domain_length;
	return streq(tail, domain->host) && (tail == destination->host || tail[-1] == '.');
}

const struct company_proxy *company_proxy_for(const struct destination *destination,
					      bool plain_http, const struct resolution *resolution)
{
	const struct company_proxy *proxy = plain_http ? for_plain_http : for_tunnels;
	const struct bypass *list = (const struct bypass *)bypasses.data;

	if (!proxy || bypasses_all ||
	    (resolution->count && address_classify(&resolution->addresses[0]) == ADDRESS_LOOPBACK))
		return NULL;
	for (size_t i = 0; i < bypasses.length / sizeof(*list); i++)
		if (is_bypassed(&list[i], destination, resolution))
			return NULL;
	return proxy;
}

const char *company_plain_login(void)
{
	return for_plain_http ? for_plain_http->login : NULL;
}
