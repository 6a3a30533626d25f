"""The site's app for `flwr run`, on a stock SuperNode. Each message starts a new process."""

from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from multibrain_client.answering.app import sealed
from multibrain_client.daemon.app import ApprovingSite
from multibrain_client.daemon.home import SiteFolder
from multibrain_core.system.processes import log_to_stderr

app = ClientApp()


@app.query("greeting")
@app.query("offer")
@app.query("round")
def attend(message: Message, context: Context) -> Message:
    """Answer one message, and let no exception's text leave."""
    log_to_stderr()
    return sealed(_attend, message, context)


def _attend(message: Message, context: Context) -> Message:
    """The node's `--node-config` gives what `site join` would: the site's name and folder."""
    config = context.node_config
    home = SiteFolder(Path(str(config["folder"])))
    home.settle(str(config["name"]))
    return ApprovingSite(home).client_app()(message, context)
