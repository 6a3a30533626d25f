"""`demo` and `simulate`: a whole study on this machine."""

from collections.abc import Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer


class PolicyName(StrEnum):
    """The policies that `--policy` can name."""

    DEFAULT = "default"
    OPEN = "open"


def demo(
    out: Annotated[
        Path | None,
        typer.Option(help="Folder for the data and the results.", show_default="demo, demo-..."),
    ] = None,
    images: Annotated[
        bool, typer.Option("--images", help="Use brain-like volumes in place of tables.")
    ] = False,
    analysis: Annotated[
        str, typer.Option(help="The analysis to show, such as association.")
    ] = "prediction",
) -> None:
    """Run a study on a generated cohort, from site folders to the report, offline."""
    from multibrain_simulations.demo import write_demo

    name = "demo" if analysis == "prediction" else f"demo-{analysis}"
    out = out or Path(f"{name}-images" if images else name)
    simulate(*write_demo(out, images, analysis), out=out)


def simulate(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    data: Annotated[Path, typer.Argument(help="One table, or a folder with a folder a site.")],
    out: Annotated[Path, typer.Option(help="Folder for the results.")],
    site_column: Annotated[
        str | None, typer.Option(help="The column that names each row's site, for one table.")
    ] = None,
    policy: Annotated[
        PolicyName, typer.Option(help="'open' lifts the disclosure rules, for public data only.")
    ] = PolicyName.DEFAULT,
    deploy: Annotated[
        bool, typer.Option("--deploy", help="Run the real coordinator and a daemon a site.")
    ] = False,
    state: Annotated[
        Path | None,
        typer.Option(help="Keep the sites' ledgers here, across studies.", show_default="--out"),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only list the sites that would refuse.")
    ] = False,
) -> None:
    """Run a study with every site simulated on this machine."""
    from multibrain.progress import progress
    from multibrain.terminal import show_forecast, show_results
    from multibrain_client.data.records import Records
    from multibrain_core.privacy.policy import OPEN
    from multibrain_core.study.file import read_study
    from multibrain_simulations import simulation

    federate = simulation.federate
    if deploy:
        from multibrain_simulations.deployment import daemons

        federate = partial(daemons.federate, data, site_column)
    settings = read_study(study)
    if policy is PolicyName.OPEN and settings.protected:
        settings = settings.replace(release="exact")
    for folder in filter(None, (out, state)):
        simulation.check_apart(data, folder)
    chosen = OPEN if policy is PolicyName.OPEN else None

    def records() -> Iterator[Records]:
        yield from simulation.read_sites(data, settings, site_column)

    if dry_run:
        show_forecast(simulation.dry_run(settings, records(), state or out, chosen))
        return
    with progress() as watch:
        outcome = simulation.simulate(settings, records(), out, chosen, watch, federate, state)
    show_results(outcome.results, out)
