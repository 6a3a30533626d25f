"""Write results so that a failure leaves the earlier ones whole."""

import csv
import os
import re
from collections.abc import Iterable
from io import StringIO
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import quote


def write_whole(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def folder_name(site: str) -> str:
    """A site's name as one path component, different for each name, that leads nowhere else."""
    name = "".join(c if c.isalnum() else quote(c, safe=" ") for c in site)
    return "%2E" + name[1:] if name.startswith(".") else name


def write_table(path: Path, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    text = StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in (header, *rows))
    write_whole(path, text.getvalue().encode())


def _as_text(cell: object) -> object:
    """Keep a spreadsheet from running text as a formula. A plain number, as in -1, is none."""
    is_formula = isinstance(cell, str) and re.match(r"(?![-+]?[\d.]+$)[-=+@\t\r]", cell)
    return f"'{cell}" if is_formula else cell


def write_private(path: Path, content: bytes) -> None:
    """Write a file whole, such that nobody but its owner can read it at any moment."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as partial:
        partial.write(content)
        partial.flush()
        os.fsync(partial.fileno())
    Path(partial.name).replace(path)
