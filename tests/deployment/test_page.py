"""The deployment page's own commands, as separate processes over TLS."""

import json
import re
import shlex
import stat
from pathlib import Path

import pytest

from benchmarks.deployment.faults import difference
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_core.protocol.enrolment import fingerprint, study_id
from multibrain_server.service.state.home import CoordinatorFolder
from multibrain_simulations.deployment.loopback import MULTIBRAIN, Processes, answers, free_port

pytestmark = pytest.mark.slow

PAGE = Path(__file__).parents[2] / "docs" / "deployment.md"

AUDIT = """
import sys

def record(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        address = arguments[1]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments
    else:
        return
    with open({log!r}, "a") as log:
        print(event, *address[:2], file=log)

sys.addaudithook(record)
"""


def commands(heading):
    """The lines of the first code block under a heading, by their subcommands."""
    block = re.search(rf"## {heading}\n\n```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    return {line.split()[2]: line for line in block.splitlines()}


def test_three_commands_a_side():
    assert list(commands("A site's commands")) == ["join", "start", "approve"]
    assert list(commands("The coordinator's commands")) == ["init", "invite", "serve", "run"]


def test_following_the_page_gives_the_simulations_result(consortium, tmp_path, survivors):
    page = commands("The coordinator's commands") | commands("A site's commands")
    port, state, audit = free_port(), tmp_path / "coordinator", tmp_path / "sockets.log"
    homes = {name: SiteFolder(folder) for name, folder in consortium.folders.items()}
    Path("study.toml").write_text(consortium.path.read_text())
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks" / "sitecustomize.py").write_text(AUDIT.format(log=str(audit)))

    with Processes(tmp_path / "logs") as shell:
        paths = [str(tmp_path / "hooks"), *filter(None, [shell.environment.get("PYTHONPATH")])]
        shell.environment |= {"MULTIBRAIN_COORDINATOR": str(state), "PYTHONPATH": ":".join(paths)}

        def start(command, site="", *more):
            line = page[command].replace("north", site).replace("8443", str(port))
            line = line.replace("/data", shlex.quote(str(consortium.data)))
            words = shlex.split(line.replace("coordinator.example.org", "127.0.0.1"), comments=True)
            shell.start(command + site, *MULTIBRAIN, *words[1:], *more)

        def do(command, sites=("",), *more):
            for site in sites:
                start(command, site, *more)
            for site in sites:
                assert shell.finish(command + site) == 0, shell.log(command + site)

        do("init")
        do("invite", homes)
        start("serve")
        shell.until(lambda: answers(CoordinatorFolder(state).endpoint))
        do("join", homes)
        for site in homes:
            start("start", site)
        start("run")
        shell.until(lambda: all("waits for you" in shell.log(f"start{site}") for site in homes))

        do("approve", ["north", "east"], "--yes")
        shell.until(lambda: "Waiting for 'south' to approve" in shell.log("run"))
        assert not any(Ledger(home.state).entries() for home in homes.values())
        shell.start("status", *MULTIBRAIN, "coordinator", "status")
        assert shell.finish("status") == 0
        assert re.search(r"north +connected", shell.log("status"))
        assert "Waiting for 'south' to approve" in shell.log("status")

        do("approve", ["south"], "--yes")
        assert shell.finish("run") == 0, shell.log("run")
        assert "70 of 70 people" in shell.log("approvesouth")
        key = fingerprint(homes["north"].secret.public_key)
        assert key in shell.log("joinnorth")
        assert key in shell.log("approvesouth")

    assert not survivors()
    outputs = {name: home.output(study_id(consortium.study)) for name, home in homes.items()}
    assert difference(consortium.simulated, Path("results"), outputs) <= 1e-8
    assert files(Path("results")) == {f for f in files(consortium.simulated) if f[0] != "sites"}

    private = [state, state / "key.pem", Path("north.invitation")]
    private += [path for home in homes.values() for path in (home.state, home.state / "secret")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in private} == {0o600, 0o700}

    kept = [path for folder in (state, homes["north"].state) for path in folder.rglob("*.*")]
    kept = [path for path in kept if "output" not in path.parts and path.suffix != ".pem"]
    assert {json.loads(text)["format"] for path in kept for text in records(path)} <= {1, 2}

    # urllib3 binds a socket to ::1 when it is imported, to see whether IPv6 works.
    sockets = [line for line in audit.read_text().splitlines() if line != "socket.bind ::1 0"]
    assert {line.split(" ", 1)[1] for line in sockets} == {f"127.0.0.1 {port}"}
    assert sockets.count(f"socket.bind 127.0.0.1 {port}") == 1


def records(path):
    return path.read_text().splitlines() if path.suffix == ".jsonl" else [path.read_text()]


def files(folder):
    return {path.relative_to(folder).parts for path in folder.rglob("*") if path.is_file()}
