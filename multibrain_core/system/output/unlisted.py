"""Recognise the output of version 0.1.0, which wrote no manifest. These lists never grow."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

TABLES = "scores scores_by_site differences demographics flow site_differences effects"
PREDICTIONS = b"subject,method,prediction,"
CHECK_PAGE = b"This page was made at the site, and nothing was sent."

Finder = Callable[[Path], Iterable[Path]]


def is_study_output(folder: Path) -> bool:
    """Whether a study has written its output to this folder."""
    return (folder / "results.json").is_file() and (folder / "tables" / "flow.csv").is_file()


def study_files(folder: Path) -> Iterator[Path]:
    """What a study left in its output folder, as its results and its report attest."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        results, page = json.loads(_read(folder / "results.json")), _read(folder / "report.html")
        tables = TABLES.split() + (["calibration", "roc"] if results["study"]["classes"] else [])
        digests = {method["sha256"] for method in results["methods"].values()}
        yield from (folder / "results.json", folder / "report.html")
        yield from (folder / "tables" / f"{name}.csv" for name in tables)
        yield from (p for p in folder.glob("figures/*.svg") if _read(p) and _read(p) in page)
        models = {p: sha256(_read(p)).hexdigest() in digests for p in folder.glob("models/*.npz")}
        yield from (p for p, known in models.items() if known and p.stem in results["methods"])
        if all(known and p.stem in results["methods"] for p, known in models.items()):
            yield from folder.glob("models/basis-*.bin")
        for each in results["maps"]:
            names = filter(None, (*each["files"], each["picture"]))
            yield from (folder / "maps" / Path(name).name for name in names)
        for site in folder.glob("sites/*"):
            yield from site_files(site)


def site_files(folder: Path) -> Iterator[Path]:
    """What a study left in one site's output folder."""
    tables = [folder / "validation.csv", folder / "predictions.csv"]
    if (folder / "notes.txt").is_file() and any(map(_is_predictions, tables)):
        yield from (*tables, folder / "notes.txt", folder / "report.html")
        rows = b"".join(map(_read, tables))
        yield from (p for p in folder.glob("adapted/*.npz") if f",{p.stem},".encode() in rows)
        yield from exported_files(folder)


def exported_files(folder: Path, method: str = "*") -> Iterator[Path]:
    """The tables and images that were exported from a method's model, or from any."""
    patterns = [f"latent-{method}.csv"]
    if method in ("combat", "*"):
        patterns += ["harmonised.csv", "harmonised-with-target-NOT-FOR-PREDICTION.csv"]
        with suppress(ValueError):
            names = json.loads(_read(listing := folder / "harmonised" / ".written"))
            yield from (listing, *map(listing.with_name, names))
    for path in (path for pattern in patterns for path in folder.glob(pattern)):
        if _heading(path).startswith(b"subject,") and _heading(path).endswith(b"\r\n"):
            yield path


def prediction_table(path: Path) -> Finder:
    """Finds this file, if it begins as a table of predictions does."""
    return lambda folder: [path] if _is_predictions(path) else []


def check_page(path: Path) -> Finder:
    """Finds this file, if it reads like the page of `check`."""
    return lambda folder: [path] if CHECK_PAGE in _read(path) else []


def _is_predictions(path: Path) -> bool:
    return _heading(path).startswith(PREDICTIONS)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _heading(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.readline(2**24)
