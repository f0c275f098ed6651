/* SPDX-License-Identifier: Apache-2.0 */
/* Carries a message through an exchange's filters, starting at `filter`, which may be NULL. */
#pragma once

#include "controller/proxy/exchange.h"

void pipeline_head(struct exchange *exchange, struct filter *filter, enum direction direction,
		   struct head *head);
void pipeline_data(struct exchange *exchange, struct filter *filter, enum direction direction,
		   const char *data, size_t length);
void pipeline_end(struct exchange *exchange, struct filter *filter, enum direction direction,
		  struct head *trailers);

void pipeline_reloaded(struct exchange *exchange);
void pipeline_destroy(struct exchange *exchange);
