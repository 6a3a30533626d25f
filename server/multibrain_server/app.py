"""The coordinator as a Flower ServerApp."""

from collections.abc import Callable
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from multibrain_core.study.schema import Study
from multibrain_server.analyses import Steps
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.pipeline import run_study
from multibrain_server.results import Outcome


def server_app(
    study: Study, conclude: Callable[[Outcome[Any]], None], watch: Watcher, run: Steps | None = None
) -> ServerApp:
    """The app that runs one study, and hands its outcome to `conclude`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        conclude(run_study(FlowerLink(grid), study, watch, run))

    return app
