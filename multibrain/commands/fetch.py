"""`fetch`: public data to try the methods on."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class DataName(StrEnum):
    """The public data sets that `fetch` knows."""

    ABIDE = "abide"
    FCON1000 = "fcon1000"
    IXI_OASIS = "ixi-oasis"


def fetch(
    name: Annotated[DataName, typer.Argument(help="The data set.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put it.")],
    mirror: Annotated[
        str, typer.Option(envvar="MULTIBRAIN_MIRROR", help="A server with the same paths.")
    ] = "https://raw.githubusercontent.com",
) -> None:
    """Download public data as site folders, with a study file."""
    from multibrain_simulations import public

    typer.echo(public.DATA_SETS[name].terms)
    sites = public.fetch(name, folder, mirror)
    typer.echo(f"Wrote {sites} sites to {folder / 'sites'}, and the study {folder / 'study.toml'}.")
