"""The site's app for `flwr run`, on a stock SuperNode. Each message starts a new process."""

from pathlib import Path

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from multibrain_client.daemon.app import ApprovingSite
from multibrain_client.daemon.home import SiteFolder
from multibrain_core.system.processes import log_to_stderr

app = ClientApp()


@app.query("greeting")
@app.query("offer")
@app.query("round")
def attend(message: Message, context: Context) -> Message:
    """The node's `--node-config` gives what `site join` would: the site's name and folder."""
    log_to_stderr()
    config = context.node_config
    home = SiteFolder(Path(str(config["folder"])))
    home.settle(str(config["name"]))
    return ApprovingSite(home).client_app()(message, context)
