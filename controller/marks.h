/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The marks that flow rules have left on sandboxes. Bit N stands for the image's flow rule N. The
 * kernel holds them; the copy on disk brings them back after a reboot.
 */
#pragma once

#include "controller/sandbox.h"

uint32_t marks_of(const struct sandbox *sandbox);

/* After the kernel has set a mark: stores it, and resets the connections that it closes. */
void marks_changed(struct sandbox *sandbox);

/* For a file that a process already held when it was attached. Logs the marks that are new. */
void marks_set(struct sandbox *sandbox, uint32_t marks, pid_t pid, const char *path);

/* Sets the stored marks, which are named after the image's flow rules. */
int marks_restore(const struct sandbox *sandbox, const struct image *image,
		  struct failure *failure);

/* Before a sandbox leaves the kernel. */
void marks_forget(const struct sandbox *sandbox);

/*
 * Refuses an image that would give the bits another meaning, by adding, dropping or renaming a
 * flow rule, while the sandbox is marked or has processes. Ask before anyone else sees the image.
 * For a sandbox that has no image of its own yet, this restores the stored marks.
 */
int marks_check_reload(const struct sandbox *sandbox, const struct image *image,
		       struct failure *failure);

/* A new array: {"rule", "path", "pid"} for each mark. */
json_t *marks_describe(const struct sandbox *sandbox);

#define MARK_CITATION_SIZE 1024

/*
 * Such as "flow rule patient_data: pid 41 read /data/vcfs/a.vcf", for the first of `marks` that is
 * set; 0 means any. Returns `text`, which is empty if none is.
 */
const char *marks_cite(const struct sandbox *sandbox, uint32_t marks,
		       char text[MARK_CITATION_SIZE]);
