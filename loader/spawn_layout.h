/* SPDX-License-Identifier: Apache-2.0 */
/* Where things appear inside a `run`. The compiler's baseline and the monitor must agree. */
#pragma once

/* A file system of the run's own, holding the two directories below. */
#define SPAWN_PRIVATE_DIR "/run/osbpf-sandbox"
/* Read-write; lasts with the sandbox's name. */
#define SPAWN_HOME_DIR SPAWN_PRIVATE_DIR "/home"
/* Read-only; the public files of the instance's CA. */
#define SPAWN_CA_DIR SPAWN_PRIVATE_DIR "/ca"

/* Each run has its own. Granted paths below the first two are carried over from the host. */
#define SPAWN_TMP_DIR "/tmp"
#define SPAWN_SHM_DIR "/dev/shm"
#define SPAWN_PTS_DIR "/dev/pts"
#define SPAWN_PROC_DIR "/proc"
