"""`simulate --deploy`: the simulation's sites as daemons, and the real service as coordinator."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from multibrain_client.answering.site import Site
from multibrain_client.daemon.home import SiteFolder
from multibrain_client.disclosure.history.entries import Refused
from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_core.errors import InputError, MultibrainError
from multibrain_core.methods.model_file import StoredModel
from multibrain_core.privacy.refusal import Refusal
from multibrain_core.study.schema import Study
from multibrain_core.system.files import write_private
from multibrain_core.system.processes import interruptible
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.pipeline import Concluder
from multibrain_server.results import Outcome
from multibrain_server.service import following
from multibrain_server.service.state.jobs import Job
from multibrain_simulations.deployment import stand_ins
from multibrain_simulations.deployment.loopback import PYTHON, Loopback
from multibrain_simulations.deployment.stand_ins import Cast, Role

STARTING = "Starting the coordinator and the sites"


def federate(
    data: Path,
    site_column: str | None,
    study: Study,
    sites: list[Site],
    watch: Watcher,
    conclude: Concluder,
) -> Outcome[Any]:
    """Run a study with a daemon for each site on loopback, as read from `data`."""
    with interruptible(), TemporaryDirectory() as temporary, Loopback(Path(temporary)) as local:
        watch(STARTING, 0)
        local.coordinator("serve")
        local.start("the sites", *PYTHON, stand_ins.__name__, local.folder / "roles.json")
        roles = []
        for number, site in enumerate(sites):
            home = SiteFolder(local.folder / str(number))
            write_private(home.state / "secret", site.secret.material)
            local.enrol(site.name, home.folder)
            policy = site.read(study).policy
            roles.append(
                Role(home=home.folder, policy=policy, state=site.state, output=site.output)
            )
        local.approve(study)
        cast = Cast(study=study, data=data, site_column=site_column, roles=tuple(roles))
        cast.save(local.folder / "roles.json")
        conclude(outcome := _run(local, study, sites, watch))
    return outcome


def _run(local: Loopback, study: Study, sites: list[Site], watch: Watcher) -> Outcome[Any]:
    def follow(step: str, number: int) -> None:
        local.check()
        watch(step if number else STARTING, number)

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
