"""The apps of the transport benchmark: a site replies with as many random bytes as it is asked.

A stock SuperNode imports this for every message, so at the top it imports only Flower and NumPy.
"""

import json
import sys
import time
from pathlib import Path
from statistics import median
from typing import cast

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

client = ClientApp()
server = ServerApp()


@client.query("round")
def echo(message: Message, context: Context) -> Message:
    """Reply with random bytes, since Flower sends equal pieces only once."""
    size = int(cast(bytes, message.content["round"]["bytes"]))
    noise = np.random.default_rng().bit_generator.random_raw(size // 8 + 1)
    array = Array("uint8", (noise.nbytes,), "bytes", noise.tobytes())
    return Message(RecordDict({"reply": ArrayRecord({"bytes": array})}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    """Time the rounds that the run configuration plans, and write the seconds to a file."""
    plan = json.loads(Path(str(context.run_config["plan"])).read_text())
    Path(str(context.run_config["out"])).write_text(json.dumps(time_rounds(grid, **plan)))


def time_rounds(grid: Grid, sites: int, megabytes: list[int], repeats: int) -> list[float]:
    """The median seconds of a round for each size, after one round to warm up."""
    from multibrain_server.exchange.flower_link import FlowerLink

    link = FlowerLink(grid)
    while len(nodes := link.nodes()) < sites:
        time.sleep(0.5)

    def seconds(size: int) -> float:
        start = time.perf_counter()
        replies = link.exchange(dict.fromkeys(nodes, b"%d" % size), {})
        assert all(len(reply) > size for reply in replies.values())
        return time.perf_counter() - start

    seconds(0)
    return [median(seconds(size * 10**6) for _ in range(repeats)) for size in megabytes]


if __name__ == "__main__":
    from multibrain_client.daemon.home import SiteFolder
    from multibrain_client.daemon.node import Daemon

    Daemon(SiteFolder(Path(sys.argv[1])), client).run()
