"""Time and memory, beside pooled peers in the same run. docs/benchmarks.md has the method."""

import compileall
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from benchmarks.speed.growth import biobank, growth
from benchmarks.speed.interfaces import interfaces
from benchmarks.speed.measuring import CHECKOUT, SOURCES, Bench
from benchmarks.speed.named import studies


class BenchmarkPart(StrEnum):
    """The parts that can be run by themselves."""

    INTERFACES = "interfaces"
    STUDIES = "studies"
    GROWTH = "growth"
    BIOBANK = "biobank"


def main(
    parts: Annotated[list[BenchmarkPart] | None, typer.Argument(show_default="all")] = None,
    only: Annotated[
        str, typer.Option(help="A regular expression for rows, such as 'normative, large'.")
    ] = "",
    earlier: Annotated[
        Path | None, typer.Option(help="A checkout of an earlier release.", resolve_path=True)
    ] = None,
    repeats: Annotated[int, typer.Option(help="Keep the quickest of so many runs.", min=1)] = 1,
    work: Annotated[
        Path | None, typer.Option(help="Keep the generated inputs here.", resolve_path=True)
    ] = None,
) -> None:
    """Print Markdown tables of seconds, peak memory and ratios."""
    for checkout in filter(None, (CHECKOUT, earlier)):
        for package in (p for folder in SOURCES for p in (checkout / folder).glob("multibrain*")):
            compileall.compile_dir(package, quiet=1)  # As installing does.
    with TemporaryDirectory() as temporary:
        bench = Bench(work or Path(temporary), Path(temporary), only, repeats)
        bench.work.mkdir(parents=True, exist_ok=True)
        chosen = parts or list(BenchmarkPart)
        if BenchmarkPart.INTERFACES in chosen:
            interfaces(bench)
        if BenchmarkPart.STUDIES in chosen:
            studies(bench, earlier)
        if BenchmarkPart.GROWTH in chosen:
            growth(bench)
        if BenchmarkPart.BIOBANK in chosen:
            biobank(bench)


if __name__ == "__main__":
    typer.run(main)
