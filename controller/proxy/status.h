/* SPDX-License-Identifier: Apache-2.0 */
/* The HTTP status codes that the proxy acts on or gives. */
#pragma once

#include <stdbool.h>

enum {
	STATUS_CONTINUE = 100,
	STATUS_SWITCHING_PROTOCOLS = 101,
	STATUS_OK = 200,
	STATUS_NO_CONTENT = 204,
	STATUS_PARTIAL_CONTENT = 206,
	STATUS_MULTIPLE_CHOICES = 300,
	STATUS_NOT_MODIFIED = 304,
	STATUS_BAD_REQUEST = 400,
	STATUS_UNAUTHORIZED = 401,
	STATUS_FORBIDDEN = 403,
	STATUS_NOT_FOUND = 404,
	STATUS_METHOD_NOT_ALLOWED = 405,
	STATUS_PROXY_LOGIN_REQUIRED = 407,
	STATUS_CONTENT_TOO_LARGE = 413,
	STATUS_UPGRADE_REQUIRED = 426,
	STATUS_HEAD_TOO_LARGE = 431,
	STATUS_INTERNAL_ERROR = 500,
	STATUS_BAD_GATEWAY = 502,
	STATUS_UNAVAILABLE = 503,
};

static inline bool status_is_interim(unsigned int status)
{
	return status < STATUS_OK && status != STATUS_SWITCHING_PROTOCOLS;
}

static inline bool status_allows_body(unsigned int status)
{
	return status >= STATUS_OK && status != STATUS_NO_CONTENT && status != STATUS_NOT_MODIFIED;
}
