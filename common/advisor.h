/* SPDX-License-Identifier: Apache-2.0 */
/* What the controller and the proxy agree on about the advisor's service. */
#pragma once

#define ADVISOR_HOST "policy.local"
#define ADVISOR_PORT 80
#define ADVISOR_PROPOSALS_PATH "/v1/proposals"
