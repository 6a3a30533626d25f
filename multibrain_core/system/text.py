"""The text of a file that a person or a tool has saved."""

import gzip
import zlib
from pathlib import Path

from bs4.dammit import UnicodeDammit

from multibrain_core.errors import InputError


def read_text(path: Path, most_bytes: int, encoding: str = "") -> str:
    """A file's text, with plain line ends. `encoding` is that of a file which is not in UTF-8.

    Errors leave it to the caller to name the file.
    """
    if path.stat().st_size > most_bytes or len(content := _read(path, most_bytes)) > most_bytes:
        raise InputError(f"it is over the limit of {most_bytes // 10**6} MB; make it smaller.")
    if not content:
        return ""
    # Tried in order after any byte-order mark. Statistical detectors garble valid UTF-8.
    text = (
        UnicodeDammit(content, user_encodings=["utf-8", encoding or "cp1252"]).unicode_markup or ""
    )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read(path: Path, most_bytes: int) -> bytes:
    """A file's bytes. One named .gz is unpacked, no further than just past the limit."""
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            return file.read(most_bytes + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError("it is cut short, or not gzipped; copy it again, or rename it.") from error
