"""Run a study with every site in this process: the apps, gate and bytes of a deployment."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from glob import escape
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from multibrain_client.answering.app import client_app
from multibrain_client.answering.site import Site
from multibrain_client.data.records import Records
from multibrain_client.disclosure.history.ledger import DiffersError
from multibrain_client.disclosure.secret import Secret
from multibrain_client.reading import read_site, read_split
from multibrain_client.reading.frozen import STATE, data_folder
from multibrain_core.errors import InputError, listed
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_core.system.files import files_in, folder_name, replacing, writing
from multibrain_core.system.threads import all_cores
from multibrain_core.system.unlisted import is_study_output
from multibrain_server.app import server_app
from multibrain_server.exchange.aggregator import Watcher
from multibrain_server.exchange.flower_link import SiteRefusedError
from multibrain_server.output import check_free, destination, write_outcome
from multibrain_server.results import Outcome
from multibrain_simulations.grid import COORDINATOR, LocalGrid, new_context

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
    return [read_site(data_folder(folder), study, folder.name) for folder in folders]


def simulated_site(records: Records, folder: Path) -> Site:
    """A site that answers from these records, and writes under `folder`.

    Its secret follows from its name, so that a simulation repeats. A real one is random.
    """
    secret = Secret(sha256(records.site.encode()).digest())
    output = folder / "sites" / folder_name(records.site)
    return Site(records.site, lambda study: records, secret, output / STATE, output)


def federate(study: Study, sites: list[Site], watch: Watcher = lambda *_: None) -> Outcome[Any]:
    """Run a study through the ServerApp and the sites' ClientApps, in this process."""
    outcomes: list[Outcome[Any]] = []
    try:
        # Threads gain nothing on tables, whose arithmetic is too short to leave Python.
        with all_cores() if study.voxelwise else nullcontext(map) as each:
            grid = LocalGrid(map(client_app, sites), each)
            server_app(study, outcomes.append, watch)(grid, new_context(COORDINATOR))
    except SiteRefusedError as refusal:
        # Whoever simulates is every site's operator, and may read what its log would say.
        raise next(site.failure for site in sites if site.failure) from refusal
    return outcomes[0]


def simulate(
    study: Study,
    records: Iterable[Records],
    out: Path,
    policy: Policy | None = None,
    watch: Watcher = lambda *_: None,
    federate: Callable[[Study, list[Site], Watcher], Outcome[Any]] = federate,
) -> Outcome[Any]:
    """Run a study and write all its output. If it fails, `out` stays as it was."""
    records = list(records)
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
    with TemporaryDirectory() as temporary:
        stage = Path(temporary)
        for state in out.glob(f"sites/*/{STATE}"):
            with writing(stage):
                shutil.copytree(state, stage / state.relative_to(out))
        sites = [
            simulated_site(replace(site, policy=policy or site.policy), stage) for site in records
        ]
        try:
            outcome = federate(study, sites, watch)
        except DiffersError as differs:
            refusing = [site for site in sites if isinstance(site.failure, DiffersError)]
            for site in refusing:
                with replacing(files_in(site.state), out / site.state.relative_to(stage)):
                    pass
            raise InputError(
                f"The ledger of {listed(site.name for site in refusing)} refuses. {differs} Give "
                "another --out to simulate a new federation, or run `multibrain site accept` on "
                f"each of those sites' folders in {out / 'sites'}."
            ) from differs
        write_outcome(outcome, out, stage)
    return outcome


def check_apart(data: Path, out: Path) -> None:
    """Refuse an output folder whose files would overwrite the data, or be read as data later."""
    data, out = data.resolve(), out.resolve()
    is_site = out.parent == data and any(out.glob("[!.]*")) and not is_study_output(out)
    if data.is_dir() and (out == data or is_site or data.is_relative_to(out / "sites")):
        raise InputError(f"The output would mix with the data in {data}; give another --out.")
