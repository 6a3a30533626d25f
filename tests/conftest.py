import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from multibrain_core.system.processes import collect_rarely  # Switches Flower's telemetry off too.
from multibrain_simulations.parallel import forks

collect_rarely()
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores Ctrl-C.
# Tests patch and watch the sites, and run side by side. Those of forks raise this again.
forks.MOST_PROCESSES = 1
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Stock SuperNodes take minutes. Started last, they would keep the other workers waiting."""
    items.sort(key=lambda item: item.path.name != "test_stock.py")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are not part of the project."""
    folder = os.environ.get("MULTIBRAIN_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set MULTIBRAIN_DATA to the folder of public data sets")
    return Path(folder)
