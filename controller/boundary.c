// SPDX-License-Identifier: Apache-2.0
#include "controller/boundary.h"

#include "controller/core.h"
#include "policy-compiler/prove.h"

static int prove_within(const char *name, const struct image *image, const struct image *boundary,
			const struct policy_context *context, struct failure *failure)
{
	AUTO(proof_clear) struct proof proof = {};
	const char *example;

	switch (policy_prove(image, boundary, context, &proof)) {
	case PROOF_WITHIN:
		return 0;
	case PROOF_EXCEEDS:
		example = proof_command_line(&proof);
		return fail(failure, EINVAL, "the policy exceeds the boundary %s: %s%s%s", name,
			    proof.reason, *example ? "; for example " : "", example);
	default:
		return fail(failure, EINVAL,
			    "the policy cannot be proved within the boundary %s: %s", name,
			    proof.reason);
	}
}

int boundary_check(const json_t *boundary, const struct image *image,
		   const struct policy_context *context, const struct account *account,
		   struct failure *failure)
{
	AUTO(diagnostics_clear) struct diagnostics diagnostics = {};
	AUTO(image_unref) struct image *limit = NULL;
	struct policy_context lenient = *context;
	AUTO(free) const char *text = NULL;
	struct policy_source source;
	int err = sandbox_source_decode(boundary, &source);

	if (err)
		return fail(failure, err, "cannot read the boundary: %m");
	text = source.text;
	/* It is never enforced, so it may say what this host could not enforce. */
	lenient.landlock = false;
	lenient.offline = true;

	account_enter(account);
	err = policy_compile(&source, 1, &lenient, &diagnostics, &limit);
	if (err)
		err = fail_as_diagnosed(failure, err, &diagnostics);
	else if (image)
		err = prove_within(source.name, image, limit, &lenient, failure);
	account_leave();
	return err;
}
