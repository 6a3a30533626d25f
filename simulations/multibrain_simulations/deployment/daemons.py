"""`simulate --deploy`: the simulation's sites as daemons, and the real service as coordinator.

Run as a module, this is one such daemon. It differs from `site start` only in where it reads its
records and writes its output, since its data may be some rows of a shared table.
"""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from multibrain_client.answering.site import Site
from multibrain_client.daemon.app import ApprovingSite
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.daemon.node import Daemon
from multibrain_client.data.records import Records
from multibrain_client.disclosure.history.entries import Refused
from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.reading import read_split
from multibrain_client.reading.frozen import read_for_study
from multibrain_core.errors import InputError, MultibrainError
from multibrain_core.methods.model_file import StoredModel
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.study.schema import Study
from multibrain_core.system.files import write_private
from multibrain_core.system.processes import as_service, interruptible
from multibrain_core.system.stored import Stored
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.results import Outcome
from multibrain_server.service import following
from multibrain_server.service.state.jobs import Job
from multibrain_simulations.deployment.loopback import PYTHON, Loopback

ROLE = "role.json"


class Role(Stored):
    """What one daemon needs to stand in for a simulated site."""

    data: Path
    site_column: str | None
    policy: Policy
    state: Path
    output: Path

    def read(self, name: str, study: Study, cache: Path) -> Records:
        if self.site_column is None:
            records = read_for_study(self.data / name, study, name, cache)
        else:
            sites = read_split(self.data, self.site_column, study)
            records = next(each for each in sites if each.site == name)
        return replace(records, policy=self.policy)


def federate(
    data: Path, site_column: str | None, study: Study, sites: list[Site], watch: Watcher
) -> Outcome[Any]:
    """Run a study with a daemon for each site on loopback, as read from `data`."""
    with interruptible(), TemporaryDirectory() as temporary, Loopback(Path(temporary)) as local:
        watch("Starting the coordinator and the sites", 0)
        local.coordinator("serve")
        for number, site in enumerate(sites):
            home = SiteFolder(local.folder / str(number))
            write_private(home.state / "secret", site.secret.material)
            Role(
                data=data,
                site_column=site_column,
                policy=site.read(study).policy,
                state=site.state,
                output=site.output,
            ).save(home.folder / ROLE)
            local.enrol(site.name, home.folder)
        local.approve(study)
        for name, home in local.sites.items():
            local.start(f"site {name}", *PYTHON, __name__, home.folder)
        return _run(local, study, sites, watch)


def _run(local: Loopback, study: Study, sites: list[Site], watch: Watcher) -> Outcome[Any]:
    def follow(step: str, number: int) -> None:
        local.check()
        watch(step if number else "Starting the coordinator and the sites", number)

    out, job = local.folder / "out", Job(study=study, sites=tuple(local.sites))
    earlier = [len(Ledger(site.state).entries()) for site in sites]
    try:
        results = following.run(local.home, job, out, follow)
    except MultibrainError as error:
        # Whoever simulates is every site's operator, and may read why it refused.
        for site, known in zip(sites, earlier, strict=True):
            site.failure = _failure(site, known)
        raise next((site.failure for site in sites if site.failure), error) from None
    large = TemporaryDirectory(prefix="multibrain-")
    for name in (p.relative_to(out) for each in ("maps/*", "models/*.bin") for p in out.glob(each)):
        Path(large.name, name.parent).mkdir(exist_ok=True)
        (out / name).rename(Path(large.name, name))
    models = {path.stem: StoredModel.load(path) for path in out.glob("models/*.npz")}
    return Outcome(results, models, large)


def _failure(site: Site, known: int) -> Exception | None:
    match Ledger(site.state).entries()[known:]:
        case [*_, Refused(statistic=None) as refused]:
            if refused.exposures:
                return DiffersError(refused.exposures)
            kind = InputError if refused.code == Refusal.INPUT.name else MultibrainError
            return kind(refused.detail)
    return None


def _stand_in(home: SiteFolder) -> None:
    role, name = Role.load(home.folder / ROLE), home.name
    read = partial(role.read, name, cache=home.state / "images")
    site = Site(name, read, home.secret, role.state, role.output)
    with as_service():
        Daemon(home, ApprovingSite(home, lambda study: site).client_app()).run()


if __name__ == "__main__":
    _stand_in(SiteFolder(Path(sys.argv[1])))
