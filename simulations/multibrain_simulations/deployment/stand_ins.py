"""The daemons of `simulate --deploy`, a process for each site.

They differ from `site start` only in where they read their records, which may be some rows of a
shared table, and write their output. Run as a module, this imports once and forks them all.
"""

import gc
import multiprocessing
import signal
import sys
import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from multibrain_client.answering.site import Site
from multibrain_client.daemon.app import ApprovingSite
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.daemon.node import Daemon
from multibrain_client.data.records import Records
from multibrain_client.reading import read_split
from multibrain_client.reading.frozen import read_for_study
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_core.system.processes import collect_rarely, log_to_stderr
from multibrain_core.system.stored import Stored
from multibrain_core.values import Value

ENDINGS = signal.SIGTERM, signal.SIGCHLD


class Role(Value):
    """What one daemon needs to stand in for a simulated site."""

    home: Path
    policy: Policy
    state: Path
    output: Path


class Cast(Stored):
    """A deployed simulation's data and sites."""

    study: Study
    data: Path
    site_column: str | None
    roles: tuple[Role, ...]


def _stand_in(role: Role, data: Path, rows: dict[str, Records]) -> None:
    home = SiteFolder(role.home)
    name, cache = home.name, home.state / "images"

    def read(study: Study) -> Records:
        records = rows[name] if rows else read_for_study(data / name, study, name, cache)
        return replace(records, policy=role.policy)

    site = Site(name, read, home.secret, role.state, role.output)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDINGS)
    Daemon(home, ApprovingSite(home, lambda study: site).client_app()).run()


def _load_ahead() -> None:
    """What each daemon would otherwise load for itself, on first use."""
    for module in ("multibrain_client.analyses.prediction", "scipy.optimize", "httpcore"):
        import_module(module)
    kinds = [Value]
    for kind in kinds:
        kinds += kind.__subclasses__()
        kind.model_rebuild(raise_errors=False)


def main(path: Path) -> None:
    """Start the daemons once their `Cast` has been written. If one of them ends, all do."""
    collect_rarely()
    log_to_stderr()
    _load_ahead()
    while not path.exists():
        time.sleep(0.02)
    cast = Cast.load(path)
    split = read_split(cast.data, cast.site_column, cast.study) if cast.site_column else []
    rows = {records.site: records for records in split}
    gc.freeze()  # The collector would write to every page that the forks share.
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
    fork = multiprocessing.get_context("fork").Process
    daemons = [fork(target=_stand_in, args=(role, cast.data, rows)) for role in cast.roles]
    try:
        for daemon in daemons:
            daemon.start()
        while signal.sigwait(ENDINGS) == signal.SIGCHLD:
            if not all(daemon.is_alive() for daemon in daemons):
                sys.exit("A site's daemon has ended.")
    finally:
        for child in multiprocessing.active_children():
            child.kill()  # Python waits for them at exit.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
