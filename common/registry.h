/* SPDX-License-Identifier: Apache-2.0 */
/* Tables that the linker gathers, so that each verb is declared in the one file that has it. */
#pragma once

#define REGISTER(table, object)                                                                    \
	static const __typeof__(object) *const object##_entry                                      \
		__attribute__((used, retain, section("osbpf_" #table))) = &(object)

#define DECLARE_REGISTRY(type, table)                                                              \
	extern const __typeof__(type) *const __start_osbpf_##table[], *const __stop_osbpf_##table[]

/* `entry` points at a pointer to each registered object in turn. */
#define REGISTERED_FOREACH(table, entry)                                                           \
	for (__auto_type(entry) = &__start_osbpf_##table[0]; (entry) < __stop_osbpf_##table;       \
	     (entry)++)
