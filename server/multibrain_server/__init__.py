"""The coordinator: it prepares a study, runs its analysis on the sites' totals, and reports."""

import multibrain_core  # noqa: F401  (switches Flower's telemetry off)
