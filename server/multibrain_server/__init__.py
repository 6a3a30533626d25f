"""The coordinator: it plans a study, fits and validates methods from totals, and reports."""

import multibrain_core  # noqa: F401  (switches Flower's telemetry off)
