"""`predict`, `export` and `evaluate`: use a saved model at a site, offline."""

from pathlib import Path
from typing import Annotated

import typer


def predict(
    model: Annotated[Path, typer.Argument(help="A file from a study's models folder.")],
    site_dir: Annotated[Path, typer.Argument(help="The site's folder.")],
    out: Annotated[Path, typer.Option(help="The table of predictions to write.")],
    save_adapted: Annotated[
        Path | None,
        typer.Option(help="Also save the model as adapted here, to predict later subjects with."),
    ] = None,
) -> None:
    """Adapt a model to a site, and give its subjects' predictions, z scores or gaps, offline."""
    from multibrain_client.analyses import offline

    for sentence in offline("predict", model)(model, site_dir, out, save_adapted):
        typer.echo(sentence)


def export(
    model: Annotated[Path, typer.Argument(help="A file from a study's models folder.")],
    site_dir: Annotated[Path, typer.Argument(help="The site's folder.")],
    out: Annotated[Path, typer.Option(help="The folder to write the tables in.")],
) -> None:
    """Write a site's harmonised features or latent coordinates, offline."""
    from multibrain_client.analyses import offline

    for sentence in offline("export", model)(model, site_dir, out):
        typer.echo(sentence)


def evaluate(
    model: Annotated[Path, typer.Argument(help="A file from a study's models folder.")],
    site_dir: Annotated[Path, typer.Argument(help="The site's folder.")],
) -> None:
    """Score a frozen model on a site's labels, offline."""
    from multibrain.terminal import show_evaluation
    from multibrain_client.analyses import offline

    show_evaluation(offline("evaluate", model)(model, site_dir))
