"""One entry of `images` in site.toml: the files that it matches, and what their paths say."""

import glob
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from multibrain_client.reading.folder import OUTPUT_FOLDER
from multibrain_client.reading.site_file import SITE_FILE
from multibrain_core.errors import InputError, listed
from multibrain_core.images.formats.image import suffix_of
from multibrain_core.images.read import companions, file_and_map

HEMISPHERES = {"lh": 0, "l": 0, "left": 0, "rh": 1, "r": 1, "right": 1}

_TOKEN = re.compile(r"(\{(?:subject|session|hemi)\}|\*\*/|\*)", re.IGNORECASE)
_ENTITY = re.compile(r"(?:^|[/_])(sub|ses|hemi)-([^\W_]+)")


class Whose(NamedTuple):
    """The subject, session and hemisphere in an image's path, each empty if it does not tell."""

    subject: str
    session: str
    hemisphere: str


@dataclass(frozen=True)
class Pattern:
    """A pattern of image paths, with placeholders for subject, session and hemisphere."""

    folder: Path
    text: str
    in_bids: bool

    @classmethod
    def of(cls, folder: Path, given: str) -> Self:
        """A folder stands for the images in it that are named as in BIDS."""
        text = Path(file_and_map(given)[0].replace("\\", "/")).as_posix()
        in_bids = (folder / text).is_dir()
        return cls(folder, Path(text, "**/sub-*").as_posix() if in_bids else text, in_bids)

    def names(self) -> list[str]:
        """The matching paths from the site's folder, but for sidecars and the site's own output."""
        pieces = _TOKEN.split(self.text)
        pieces[::2] = map(glob.escape, pieces[::2])
        pieces[1::2] = ("\0" if token == "**/" else "*" for token in pieces[1::2])
        wildcards = re.sub(r"\*+", "*", "".join(pieces)).replace("\0", "**/")
        # Unlike Path.glob, this takes absolute patterns and passes over hidden files.
        found = glob.glob(wildcards, root_dir=self.folder, recursive=True)  # noqa: PTH207
        fits = self._expression("[^/]+").fullmatch
        paths = filter(self._may_be_image, map(Path, sorted(found)))
        names, taken = [], set()
        for name in filter(fits, map(Path.as_posix, paths)):
            if self.folder / name not in taken:
                names.append(name)
                taken.update(companions(self.folder / name))
        if not names:
            raise InputError(
                f"{SITE_FILE}: 'images' has {self.text!r}, which matches no file; give the path "
                'from the site\'s folder, as in images = "maps/{subject}.nii.gz".'
            )
        return names

    def whose(self, name: str, known: Collection[str]) -> Whose:
        """`known` are the tables' IDs, which settle where an ID ends if the pattern does not."""
        bids = dict(_ENTITY.findall(name))
        labelled = f"sub-{bids['sub']}" if "sub" in bids else ""
        found = self._match(name, "[^/]+", others="?")
        if found.get("subject") != self._match(name, "[^/]+?").get("subject"):
            candidates = {i for i in (*known, labelled, bids.get("sub")) if i and i in name}
            fitting = [f for i in sorted(candidates) if (f := self._match(name, re.escape(i)))]
            if labelled and len(fitting) > 1:
                fitting = [f for f in fitting if f["subject"] != labelled]
            if len(fitting) > 1 or not (fitting or known):
                choices = listed(f["subject"] for f in fitting) or "any part of it"
                raise InputError(
                    f"{SITE_FILE}: by {self.text!r}, the subject of {name} could be {choices}; "
                    "spell out more of the name in 'images', or list the IDs in a table."
                )
            found = fitting[0] if fitting else found
        subject = found.get("subject", labelled)
        session = found.get("session", bids.get("ses", "")) if subject else ""
        return Whose(subject, session, found.get("hemi", bids.get("hemi", "")).lower())

    def _match(self, name: str, subject: str, others: str = "") -> dict[str, str]:
        found = self._expression(subject, others).fullmatch(name)
        return found.groupdict() if found else {}

    def _expression(self, subject: str, others: str = "") -> re.Pattern[str]:
        """With `others` a question mark, all else matches as little as it can."""
        meanings = {
            "{subject}": f"(?P<subject>{subject})",
            "{session}": f"(?P<session>[^/]+{others})",
            "{hemi}": f"(?P<hemi>(?i:{'|'.join(HEMISPHERES)}))",
            "**/": f"(?:.*{others}/)?{others}",
            "*": f"[^/]*{others}",
        }
        expression = ""
        for piece in _TOKEN.split(self.text):
            expression += meanings.get(token := piece.lower(), re.escape(piece))
            if token in meanings and token.startswith("{"):
                meanings[token] = f"(?P={token[1:-1]})"
        return re.compile(expression)

    def _may_be_image(self, path: Path) -> bool:
        is_sidecar = path.suffix.lower() in (".json", ".mat", ".dat") or (
            self.in_bids and not suffix_of(path)
        )
        return not (is_sidecar or path.parts[0] == OUTPUT_FOLDER or (self.folder / path).is_dir())
