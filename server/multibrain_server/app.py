"""The coordinator as a Flower ServerApp."""

from collections.abc import Callable

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from multibrain_core.study import Study
from multibrain_server.conductor import Watcher
from multibrain_server.engine import Outcome, run_study
from multibrain_server.link import Link


def server_app(study: Study, conclude: Callable[[Outcome], None], watch: Watcher) -> ServerApp:
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        conclude(run_study(Link(grid), study, watch))

    return app
