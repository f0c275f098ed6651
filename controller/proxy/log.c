/* SPDX-License-Identifier: Apache-2.0 */
#include "controller/proxy/log.h"

struct audit_queue *proxy_audit_queue;
