"""The coordinator as a Flower ServerApp."""

from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from multibrain_core.study.schema import Study
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.pipeline import Outcome, run_study


def server_app(study: Study, conclude: Callable[[Outcome], None], watch: Watcher) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        conclude(run_study(FlowerLink(grid), study, watch))

    return app
