"""`check`, and the `site` commands that concern what a site releases."""

from itertools import chain
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING, Annotated

import typer

from multibrain_core.errors import InputError

if TYPE_CHECKING:
    from multibrain_client.review.check import Check

app = typer.Typer(help="Take part in studies, and see what has left.", no_args_is_help=True)

SiteFolder = Annotated[
    Path, typer.Argument(exists=True, file_okay=False, help="The site's folder.")
]


def check(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    site_dir: SiteFolder,
    page: Annotated[
        Path | None, typer.Option(help="Also write an HTML page for a data protection officer.")
    ] = None,
) -> None:
    """Show what a study would use, set aside and release at a site. Nothing is sent."""
    from multibrain_client.review.check import check_study
    from multibrain_core.study.file import read_study
    from multibrain_core.system.files import write_whole
    from multibrain_core.system.output import unlisted
    from multibrain_core.system.output.manifest import Destination

    if page and page.suffix not in (".html", ".htm"):
        raise InputError(f"--page writes a web page; give a name that ends in .html, not {page}.")
    found = check_study(read_study(study), site_dir)
    show_check(found)
    if page:
        with Destination(
            page.parent, f"check-{page.name}", unlisted.check_page(page)
        ).staging() as stage:
            write_whole(stage / page.name, found.page().encode())
        typer.echo(f"Page: {page}")


def show_check(found: "Check") -> None:
    """Print what a check found, section by section."""
    for heading, sentences in found.sections.items():
        typer.secho(f"\n{heading}", bold=True)
        for sentence in sentences:
            typer.echo(fill(_inert(sentence), 100, initial_indent="  - ", subsequent_indent="    "))


def _inert(text: str) -> str:
    """A study's words may be a coordinator's, and must not be able to redraw the screen."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@app.command()
def log(
    site_dir: SiteFolder = Path(),
    every_round: Annotated[bool, typer.Option("--every-round", help="Do not add up.")] = False,
) -> None:
    """Show every study, release and refusal at this site."""
    from multibrain_client.disclosure.history.ledger import Ledger
    from multibrain_client.reading.frozen import STATE
    from multibrain_client.review.logbook import narrate, overview
    from multibrain_client.review.protection import balance

    entries = Ledger(site_dir / STATE).entries()
    parts = (chain(overview(entries), balance(entries)), narrate(entries, every_round))
    text = "\n\n".join("\n".join(map(_inert, part)) for part in parts)
    typer.echo(text.strip() or f"Nothing has left {site_dir}: it has no ledger yet.")


@app.command()
def accept(
    site_dir: SiteFolder = Path(),
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Accept what the last study that the ledger refused would expose."""
    from multibrain_client.disclosure.history.exposure import sentences
    from multibrain_client.disclosure.history.ledger import Ledger
    from multibrain_client.reading.frozen import STATE

    ledger = Ledger(site_dir / STATE)
    if not (exposures := ledger.awaiting()):
        typer.echo("The ledger has refused nothing that waits for you.")
        return
    for sentence in sentences(exposures):
        typer.echo(fill(_inert(sentence), 100, initial_indent="- ", subsequent_indent="  "))
    if yes or typer.confirm("Accept this?", abort=True):
        ledger.accept(exposures)
        typer.echo("Accepted. The study can be run again.")


@app.command()
def freeze(
    name: Annotated[str, typer.Argument(help="A name for the copy, such as 2026-spring.")],
    site_dir: SiteFolder = Path(),
) -> None:
    """Have studies read a named copy of the site's files, whatever is edited later."""
    from multibrain_client.reading import frozen

    made = "Copied the site's files" if frozen.freeze(site_dir, name) else "Kept the earlier copy"
    typer.echo(f"{made} as {name!r}. Studies now read that copy.")


@app.command()
def thaw(
    site_dir: SiteFolder = Path(),
    delete: Annotated[str | None, typer.Option(help="Delete the copy with this name.")] = None,
) -> None:
    """Have studies read the site's own files again, or delete a frozen copy."""
    from multibrain_client.reading import frozen

    frozen.thaw(site_dir, delete)
    name = frozen.frozen_name(site_dir)
    typer.echo(f"Studies now read {f'the copy {name!r}' if name else 'the files themselves'}.")
