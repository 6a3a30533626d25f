"""Whole federations on one machine: generated and public data, and simulated sites."""

import multibrain_core  # noqa: F401  (switches Flower's telemetry off)
