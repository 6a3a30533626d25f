"""Run a study with every site on this machine: the apps, gate and bytes of a deployment."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from glob import escape
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from multibrain_client.answering.app import client_app
from multibrain_client.answering.site import Site
from multibrain_client.data.records import Records
from multibrain_client.disclosure.history.exposure import DiffersError
from multibrain_client.disclosure.history.ledger import Ledger
from multibrain_client.disclosure.secret import Secret
from multibrain_client.reading import read_split
from multibrain_client.reading.frozen import STATE, read_for_study
from multibrain_core.errors import InputError
from multibrain_core.privacy.policy import Policy
from multibrain_core.privacy.refusal import Refusal, RefusedError
from multibrain_core.progress import paced
from multibrain_core.study.schema import Study
from multibrain_core.system.files import folder_name, replacing, writing
from multibrain_core.system.output.unlisted import is_study_output
from multibrain_core.system.threads import all_cores
from multibrain_server.analyses import Steps
from multibrain_server.app import server_app
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.exchange.flower_link import FlowerLink, SiteRefusedError
from multibrain_server.output import check_free, destination, write_outcome
from multibrain_server.pipeline import Concluder
from multibrain_server.planning.rehearsal import Forecast, WouldRefuseError, rehearse
from multibrain_server.results import Outcome
from multibrain_simulations.copies import check_distinct
from multibrain_simulations.grid import COORDINATOR, LocalGrid, new_context
from multibrain_simulations.parallel import forks
from multibrain_simulations.parallel.grid import ForkedGrid
from multibrain_simulations.parallel.reporter import Reporter

SITE_FILES = ("validation.csv", "predictions.csv", "notes.txt", "report.html")
"""The likeliest to be in the way, which are looked for before a study starts."""


def read_sites(data: Path, study: Study, site_column: str | None = None) -> list[Records]:
    """Read all sites, from tables split by a column or from a folder of site folders."""
    if not data.exists():
        raise InputError(f"{data} does not exist; give a table, or a folder of site folders.")
    if site_column is not None:
        return read_split(data, site_column, study)
    if data.is_file():
        raise InputError(f"{data} is one table; name its column of sites with --site-column.")
    folders = [p for p in sorted(data.iterdir()) if p.is_dir() and not p.name.startswith(".")]
    folders = [folder for folder in folders if not is_study_output(folder)]
    if not folders:
        raise InputError(f"{data} holds no folders; put each site's tables in a folder of its own.")
    sites = [
        read_for_study(folder, study, folder.name)
        for folder in paced("Reading the sites", folders, len(folders))
    ]
    check_distinct(sites)
    return sites


def simulated_secret(site: str) -> Secret:
    """A secret that follows from a name, so that a simulation repeats. A real one is random."""
    return Secret(sha256(site.encode()).digest())


def simulated_site(records: Records, folder: Path) -> Site:
    """A site that answers from these records, and writes under `folder`."""
    secret = simulated_secret(records.site)
    output = folder / "sites" / folder_name(records.site)
    return Site(records.site, lambda study: records, secret, output / STATE, output)


def federate(
    study: Study,
    sites: list[Site],
    watch: Watcher = lambda *_: None,
    conclude: Concluder = lambda outcome: None,
    run: Steps | None = None,
    fork: bool = True,
) -> Outcome[Any]:
    """Run a study through the ServerApp and the sites' ClientApps.

    With `fork`, sites of tables may answer in forks of this process, where it is safe.
    """
    outcomes: list[Outcome[Any]] = []

    def keep(outcome: Outcome[Any]) -> None:
        outcomes.append(_as_simulated(outcome))
        conclude(outcomes[0])

    try:
        with _grid(study, sites, forks.processes() if fork else 1) as grid:
            server_app(study, keep, watch, run)(grid, new_context(COORDINATOR))
    except SiteRefusedError as refusal:
        # Whoever simulates is every site's operator, and may read what its log would say.
        raise _explained(sites) from refusal
    return outcomes[0]


@contextmanager
def _grid(study: Study, sites: list[Site], processes: int) -> Iterator[LocalGrid]:
    """Threads for images, whose blocks are costly to copy. On tables they would gain nothing."""
    if study.voxelwise:
        with all_cores() as each:
            yield LocalGrid(map(client_app, sites), each)
    elif processes > 1:
        with (grid := ForkedGrid(sites)).spread(processes):
            yield grid
    else:
        yield LocalGrid(map(client_app, sites))


def _as_simulated(outcome: Outcome[Any]) -> Outcome[Any]:
    """The outcome, saying of any noise that it came from secrets which anyone can work out."""
    if protection := outcome.results.protection:
        results = outcome.results.replace(protection=protection.replace(simulated=True))
        return replace(outcome, results=results)
    return outcome


def _explained(sites: list[Site]) -> Exception:
    """Why the first of these sites to refuse did so."""
    name, failure = next((site.name, site.failure) for site in sites if site.failure)
    if isinstance(failure, RefusedError) and failure.code in (Refusal.BUDGET, Refusal.CLINICAL):
        return InputError(f"Site {name!r} refuses the study: {failure}.")
    return failure


def simulate(
    study: Study,
    records: Iterable[Records],
    out: Path,
    policy: Policy | None = None,
    watch: Watcher = lambda *_: None,
    federate: Callable[[Study, list[Site], Watcher, Concluder], Outcome[Any]] = federate,
    state: Path | None = None,
) -> Outcome[Any]:
    """Run a study and write all its output. If it fails, `out` stays as it was.

    The sites' ledgers are kept under `state`, by default in the output. If `records` are read as
    they are asked for, the report's process starts meanwhile, and holds none of them.
    """
    with Reporter(study) as reporter:
        _check_room(study, records := list(records), out)
        with _staged(records, policy, state or out) as (stage, sites):
            with _refusals_explained(sites, stage, state or out):
                remembering = any(site.state.exists() for site in sites)
                if remembering and (forecast := _rehearse(study, sites)).refusals:
                    raise WouldRefuseError(forecast, _advice(sites, state or out))
                outcome = federate(study, sites, watch, lambda o: reporter.begin(_as_simulated(o)))
            if state:
                _keep_ledgers(stage, state)
            watch("Writing the report", 0)
            write_outcome(outcome := _as_simulated(outcome), out, stage, reporter.report())
    return outcome


def _check_room(study: Study, records: list[Records], out: Path) -> None:
    if (
        any(out.glob("sites/*/[!.]*"))
        and not is_study_output(out)
        and not destination(out).written()
    ):
        raise InputError(
            f"The output would mix with your files in {out / 'sites'}; give another --out."
        )
    own = (escape(folder_name(site.site)) for site in records)
    check_free(study, out, *(f"sites/{site}/{name}" for site in own for name in SITE_FILES))


@contextmanager
def _refusals_explained(sites: list[Site], stage: Path, state: Path) -> Iterator[None]:
    """Keep what the ledgers entered of a refusal, so that it can be accepted."""
    try:
        yield
    except (WouldRefuseError, DiffersError) as error:
        refusal: Exception = error
        if isinstance(error, DiffersError):
            refusal = InputError(f"A ledger refuses. {_advice(sites, state)}")
        _keep_ledgers(stage, state)
        raise refusal from None


def dry_run(
    study: Study, records: Iterable[Records], state: Path, policy: Policy | None = None
) -> Forecast:
    """Ask the sites whose ledgers are under `state` about a study. If any would refuse, raise."""
    with _staged(records, policy, state) as (stage, sites):
        forecast = _rehearse(study, sites)
        advice = _advice(sites, state)
        _keep_ledgers(stage, state)
    if forecast.refusals:
        raise WouldRefuseError(forecast, advice)
    return forecast


@contextmanager
def _staged(
    records: Iterable[Records], policy: Policy | None, state: Path
) -> Iterator[tuple[Path, list[Site]]]:
    """Sites that work in a temporary folder, on copies of their ledgers."""
    with TemporaryDirectory() as temporary:
        stage = Path(temporary)
        for folder in state.glob(f"sites/*/{STATE}"):
            with writing(stage):
                shutil.copytree(folder, stage / folder.relative_to(state))
        ruled = (replace(site, policy=policy or site.policy) for site in records)
        yield stage, [simulated_site(site, stage) for site in ruled]


def _rehearse(study: Study, sites: list[Site]) -> Forecast:
    grid = LocalGrid(map(client_app, sites))
    names = dict(zip(grid.get_node_ids(), (site.name for site in sites), strict=True))
    return rehearse(FlowerLink(grid, sites=names), study)


def _keep_ledgers(stage: Path, state: Path) -> None:
    """Move every ledger from the stage to where it is kept."""
    pattern = f"sites/*/{STATE}/**/*"
    files = {path.relative_to(stage): path for path in stage.glob(pattern) if path.is_file()}
    if files:
        with replacing(files, state):
            pass


def _advice(sites: list[Site], state: Path) -> str:
    """Whoever simulates is every site's operator, and may read what its log would say."""
    lines = [
        f"At {site.name!r}: {site.failure or DiffersError(exposures)}"
        for site in sites
        if (exposures := Ledger(site.state).awaiting(waiting=False)) or site.failure
    ]
    remedy = (
        f"Run `multibrain site accept` on each of those sites' folders in {state / 'sites'}, or "
        "give another --out or --state to simulate a new federation."
    )
    return "\n".join([remedy, *lines])


def check_apart(data: Path, out: Path) -> None:
    """Refuse an output folder whose files would overwrite the data, or be read as data later."""
    data, out = data.resolve(), out.resolve()
    is_site = out.parent == data and any(out.glob("[!.]*")) and not is_study_output(out)
    if data.is_dir() and (out == data or is_site or data.is_relative_to(out / "sites")):
        raise InputError(f"The output would mix with the data in {data}; give another --out.")
