# SPDX-License-Identifier: Apache-2.0
"""The benchmarks. Each module's measure(lab) yields rows; docs/performance.md has the method."""
