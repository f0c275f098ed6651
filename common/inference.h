/* SPDX-License-Identifier: Apache-2.0 */
/* What an inference route serves. The controller makes a rule of it, and the proxy routes by it. */
#pragma once

#define INFERENCE_HOST "inference.local"
#define INFERENCE_RULE "_inference"
#define INFERENCE_BASE_PATH "/v1"
/* The rule gives the back end to this program, which is the route: no process has its name. */
#define INFERENCE_BINARY "/osbpf/inference-route"

/* Paths follow the base path, and are globs. */
static const struct {
	const char *method;
	const char *path;
} inference_calls[] = {
	{ "POST", "/chat/completions" },
	{ "POST", "/completions" },
	{ "POST", "/responses" },
	{ "POST", "/responses/compact" },
	{ "POST", "/embeddings" },
	{ "POST", "/messages" },
	{ "POST", "/messages/count_tokens" },
	{ "GET", "/models" },
	{ "GET", "/models/*" },
	/* Its WebSocket form gets this far, to be told to use HTTP. */
	{ "GET", "/responses" },
};
