"""The coordinator as a Flower ServerApp."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from multibrain_core.study.schema import Study
from multibrain_server.analyses import Steps
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.exchange.flower_link import FlowerLink
from multibrain_server.pipeline import Concluder, run_study


def server_app(
    study: Study, conclude: Concluder, watch: Watcher, run: Steps | None = None
) -> ServerApp:
    """The app that runs one study, and hands its outcome to `conclude`."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        run_study(FlowerLink(grid), study, watch, run, conclude)

    return app
