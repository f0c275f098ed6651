/* SPDX-License-Identifier: Apache-2.0 */
/* Checks what `osbpf provider add` sent, and makes the record of provider_store.h from it. */
#pragma once

#include "controller/request.h"

/* The request has "provider", "file", "profile" (text) and "values" {credential's name: secret}. */
int provider_record_make(struct request *request, json_t **ret_record);
