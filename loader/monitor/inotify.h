/* SPDX-License-Identifier: Apache-2.0 */
/* A watch tells the names in a directory, and Landlock does not judge it. So the monitor adds it.
 */
#pragma once

#include "loader/monitor/syscall_watch.h"

void inotify_answer(const struct call *call);
