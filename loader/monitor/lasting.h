/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The directories that outlast a run: the private home, and the `read_write` directories that the
 * host lacks. Call while still in the controller's mount namespace, where the data directory is.
 */
#pragma once

/* Adds a layer for each that lies in the data directory, and creates the others in place. */
int lasting_prepare(void);
