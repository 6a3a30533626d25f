"""Whole federations on one machine: generated cohorts, simulated sites and benchmarks."""

import multibrain_core  # noqa: F401  (switches Flower's telemetry off)
