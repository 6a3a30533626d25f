"""Write results so that a failure leaves the earlier ones whole."""

import csv
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile, mkstemp
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pydantic_core import to_json

from multibrain_core.errors import StorageError

if TYPE_CHECKING:
    from multibrain_core.values import Array

_FORMULA = re.compile(r"(?![-+]?[\d.]+$)[-=+@\t\r]")


@contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Name the file in a failure to write, which the system's error for a full disk does not."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{path} cannot be written ({error.strerror}); make room there, or make it writable."
        ) from error


def probe(folder: Path) -> None:
    """Raise the system's error if no file can be written in a folder, and leave nothing there."""
    with TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"\0")


@contextmanager
def _whole(path: Path) -> Iterator[Path]:
    """Where to write a file that takes this one's place once it is complete."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes) -> None:
    """Write a file so that it holds either all of `content` or what it held before."""
    with _whole(path) as partial:
        partial.write_bytes(content)


def files_in(folder: Path) -> dict[Path, Path]:
    """All files below a folder, by their paths relative to it."""
    return {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}


@contextmanager
def replacing(files: Mapping[Path, Path], folder: Path, move: bool = True) -> Iterator[None]:
    """Bring files to a folder's disk, and on leaving give them their names in it.

    If any does not fit, the folder stays as it was.
    """
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder, prefix=".partial-") as temporary:
            staged = {name: Path(temporary, str(number)) for number, name in enumerate(files)}
            for name, path in files.items():
                with writing(folder / name):
                    (shutil.move if move else shutil.copy)(path, staged[name])
            yield
            for name in files:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
            for name, path in staged.items():
                path.replace(folder / name)


def folder_name(site: str) -> str:
    """A site's name as one path component, different for each name, that leads nowhere else."""
    name = "".join(c if c.isalnum() else quote(c, safe=" ") for c in site)
    return "%2E" + name[1:] if name.startswith(".") else name


def write_table(
    path: Path,
    header: Iterable[str],
    rows: Iterable[Iterable[object]],
    numbers: "Array | None" = None,
) -> None:
    """Write a CSV file whole, with no cell that a spreadsheet would run as a formula.

    Each row goes on with its row of any `numbers`, in which NaN is an empty cell.
    """
    lines = (list(map(_as_text, row)) for row in rows)
    if numbers is not None and numbers.shape[1]:
        lines = (own + _as_cells(more) for own, more in zip(lines, numbers, strict=True))
    with _whole(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(chain([map(_as_text, header)], lines))


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running text as a formula. A plain number, as in -1, is none."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _as_cells(numbers: "Array") -> list[Any]:
    """The shortest exact digits, as `repr` gives them, in a fifth of its time."""
    text = to_json(numbers.tolist()).decode()[1:-1]
    return text.replace("NaN", "").replace("Infinity", "inf").split(",")


def write_private(path: Path, content: bytes) -> None:
    """Write a file whole, such that nobody but its owner can read it at any moment."""
    with writing(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, partial = mkstemp(dir=path.parent, prefix=".")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
