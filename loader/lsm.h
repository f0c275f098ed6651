/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The BPF-LSM back end: loads, pins and proves its programs, and keeps the file tables of each
 * generation. loader/kernel.c owns the one `struct lsm`; its shared maps must be pinned first.
 */
#pragma once

#include "common/failure.h"

struct image;
struct lsm;
struct osbpf_binding;

/*
 * Adopts the programs pinned in the bpffs directory `pins`, or loads and pins them, and then
 * proves that they refuse something. -EOPNOTSUPP means that this host cannot run them, with the
 * reason in `failure`, and leaves nothing pinned: the caller goes on with Landlock. Any other
 * error, such as a verifier's refusal, is fatal.
 */
int lsm_open(const char *pins, struct failure *failure, struct lsm **ret_lsm);

/* Closes descriptors. The pins, and so the enforcement, stay until `pins` is emptied. */
void lsm_free(struct lsm *lsm);
DEFINE_AUTO(struct lsm *, lsm_free)

/* Writes the image's file and socket rules under a generation that is not yet published. */
int lsm_fill(struct lsm *lsm, uint32_t generation, const struct image *image,
	     struct failure *failure);

/* Deletes the rows of every generation for which `is_live` is false. */
int lsm_sweep(struct lsm *lsm, bool (*is_live)(uint32_t generation, void *context), void *context);

/*
 * Keep the programs' shortcuts to osbpf_cgroups: call the first after writing a row, and the second
 * before deleting one. Both accept a NULL `lsm`.
 */
void lsm_note_binding(struct lsm *lsm, const struct osbpf_binding *binding);
void lsm_forget_binding(struct lsm *lsm, uint64_t cgroup);

/*
 * Attaches or detaches the hooks on each read, write and send, which stop descriptors that are
 * older than the confinement. They cost every process on the host, so they are on only while some
 * cgroup is attached, or some policy has flow rules. Turn them on before the attach takes effect.
 */
int lsm_watch_descriptors(struct lsm *lsm, bool on, struct failure *failure);

/*
 * Lets a binding go on using the file behind `fd`, in the access mode `flags` (O_RDONLY and so
 * on), through descriptors that it already has. For the stdio of attached processes; `fd` may be
 * an O_PATH descriptor of /proc/PID/fd/N.
 */
int lsm_spare_descriptor(struct lsm *lsm, uint64_t cgroup, int fd, int flags);

/* Drops what lsm_spare_descriptor() recorded, bound or not. Accepts a NULL `lsm`. */
void lsm_forget_descriptors(struct lsm *lsm, uint64_t cgroup);
