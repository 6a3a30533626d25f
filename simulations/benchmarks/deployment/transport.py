"""Seconds a round on MULTIBRAIN's daemons and on stock SuperNodes, with the same two apps.

python -m benchmarks.deployment.transport --sites 3 10 20
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.deployment import echo
from benchmarks.deployment.stock import StockFlower, write_app
from multibrain_simulations.deployment.loopback import PYTHON, Loopback, serving_here


def on_daemons(plan: dict[str, Any]) -> list[float]:
    """The seconds a round on MULTIBRAIN's daemons, for each size of reply."""
    with (
        TemporaryDirectory() as temporary,
        Loopback(Path(temporary)) as local,
        serving_here(local.home) as link,
    ):
        for name in map(str, range(plan["sites"])):
            local.enrol(name, local.folder / name)
            local.start(f"site {name}", *PYTHON, echo.__name__, local.folder / name)
        with link.grid(local.check) as grid:
            return echo.time_rounds(grid, **plan)


def on_stock_nodes(plan: dict[str, Any]) -> list[float]:
    """The seconds a round on stock SuperNodes, for each size of reply."""
    with TemporaryDirectory() as temporary, StockFlower(Path(temporary)) as flower:
        flower.start_link()
        for name in map(str, range(plan["sites"])):
            flower.start_node(name, {"name": name})
        planned, out = flower.folder / "plan.json", flower.folder / "seconds.json"
        planned.write_text(json.dumps(plan))
        config: dict[str, object] = {"plan": planned, "out": out}
        flower.run(write_app(flower.folder / "app", echo.__name__, config), config)
        return json.loads(out.read_text())


def main() -> None:
    """Print both times and their ratio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sites", type=int, nargs="+", default=[3])
    parser.add_argument("--megabytes", type=int, nargs="+", default=[0, 8, 80])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print("| Sites | MB from each | MULTIBRAIN, s | Stock SuperNodes, s | Ratio |")
    print("|---|---|---|---|---|")
    for sites in options.sites:
        plan = vars(options) | {"sites": sites}
        rows = zip(options.megabytes, on_daemons(plan), on_stock_nodes(plan), strict=True)
        for size, ours, stock in rows:
            print(f"| {sites} | {size} | {ours:.2f} | {stock:.1f} | {stock / ours:.1f} |")


if __name__ == "__main__":
    main()
