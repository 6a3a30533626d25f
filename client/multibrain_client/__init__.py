"""A site: it reads its own files, and answers the coordinator through one gate."""

import logging

import multibrain_core  # noqa: F401  (switches Flower's telemetry off)

logging.getLogger(__name__).addHandler(logging.NullHandler())
