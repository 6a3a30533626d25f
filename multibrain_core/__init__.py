"""The mathematics, and the vocabulary that sites and the coordinator share."""

import os

__version__ = "0.2.0"

# Flower reads these when it is imported, and every package that imports it imports this one first.
os.environ.update(
    FLWR_TELEMETRY_ENABLED="0",
    FLWR_DISABLE_UPDATE_CHECK="1",
    FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION="1",
)
