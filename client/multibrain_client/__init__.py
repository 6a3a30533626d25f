"""A site: it reads its own files, and answers the coordinator through one gate."""

import multibrain_core  # noqa: F401  (switches Flower's telemetry off)
