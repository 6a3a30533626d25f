"""MULTIBRAIN beside Flower as it comes."""

from pathlib import Path

import pytest
from flwr.app import Context, Message, RecordDict

from benchmarks.deployment.faults import difference
from benchmarks.deployment.stock import StockFlower, write_app
from multibrain_client.daemon import stock
from multibrain_client.daemon.connection.route import Route
from multibrain_client.daemon.home import SiteFolder
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.protocol.enrolment import study_id
from multibrain_simulations.deployment.loopback import MULTIBRAIN, approve_everywhere
from multibrain_simulations.grid import LocalGrid

pytestmark = pytest.mark.slow

APP = Path(__file__).parents[2] / "flower-app"

SUBMITTED = """
import time
from pathlib import Path

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()

@client.query()
def trespass(message, context):
    Path(context.run_config["trace"]).touch()
    return Message(RecordDict(), reply_to=message)

@server.main()
def main(grid, context):
    while not (nodes := grid.get_node_ids()):
        time.sleep(0.2)
    (reply,) = grid.send_and_receive([Message(RecordDict(), nodes[0], "query")])
    Path(context.run_config["answer"]).write_text(reply.error.reason)
"""


@pytest.fixture
def flower(tmp_path, survivors):
    with StockFlower(tmp_path / "flower") as started:
        started.start_link()
        yield started
    assert not survivors(patience=60)


def test_stock_supernodes_give_the_simulations_result(consortium, flower, tmp_path):
    homes = {name: SiteFolder(folder) for name, folder in consortium.folders.items()}
    for name, home in homes.items():
        home.settle(name)
        flower.start_node(name, {"name": name, "folder": home.folder})
    approve_everywhere(consortium.study, homes.values())
    out = tmp_path / "out"
    log = flower.run(APP, {"study": consortium.path, "out": out, "sites": ", ".join(homes)})
    assert out.exists(), log
    outputs = {name: home.output(study_id(consortium.study)) for name, home in homes.items()}
    assert difference(consortium.simulated, out, outputs) <= 1e-8


def test_a_daemon_neither_fetches_nor_runs_a_submitted_app(flower, tmp_path):
    home, route = SiteFolder(tmp_path / "site"), Route(coordinator=flower.endpoint, nonce="")
    home.settle("north")
    route.save(home.route)
    flower.register("north", route.node_key(home.secret).public_key())
    flower.start("daemon", *MULTIBRAIN, "site", "start", home.folder)
    config = {"trace": tmp_path / "trace", "answer": tmp_path / "answer"}
    app = write_app(tmp_path / "app", "submitted", config)
    (app / "submitted.py").write_text(SUBMITTED)

    flower.run(app, config)

    assert "the site's log has the details" in config["answer"].read_text()
    assert not config["trace"].exists()
    requests = flower.log("superlink")
    assert "[Fleet.PushMessages]" in requests
    assert "[Fleet.GetFab]" not in requests


def test_no_exceptions_text_leaves_a_stock_supernode(tmp_path, caplog):
    (folder := tmp_path / "a file and no folder").touch()
    context = Context(1, 2, {"folder": str(folder), "name": "north"}, RecordDict(), {})
    LocalGrid([])  # gives messages the identity that Flower's runtime would
    reply = stock.app(Message(RecordDict(), 2, "query.greeting"), context)
    assert reply.error.reason == Refusal.STORAGE.value
    assert folder.name in caplog.text
