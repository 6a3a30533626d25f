"""Put output in a folder, and replace or remove only what the same writer put there before.

Each writer, such as a study or an export, keeps a manifest in the folder: the name and digest of
every file that it wrote. Any other file, and any that has changed since, is somebody else's.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from os.path import lexists
from pathlib import Path
from tempfile import TemporaryDirectory

from multibrain_core.errors import InputError, listed
from multibrain_core.system.files import files_in, probe, replacing, write_whole, writing
from multibrain_core.system.stored import Stored
from multibrain_core.system.threads import in_parallel

log = logging.getLogger(__name__)

PATTERN = ".written-*.json"


class Manifest(Stored):
    """The files that one writer put below a folder, each as its path and SHA-256 digest."""

    files: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Destination:
    """A folder, as one writer sees it."""

    folder: Path
    writer: str
    unlisted: Callable[[Path], Iterable[Path]] = lambda folder: ()
    """Finds what looks like this writer's output from before there were manifests. As nobody can
    tell if that was edited, it is moved to a folder `replaced-N`, and never deleted."""
    attended: bool = True
    """Whether a person is there to be refused. If not, a file in the way is moved likewise."""

    def written(self) -> set[Path]:
        """The files that the writer's manifest lists."""
        return {Path(name) for name, _ in _entries([self._manifest])}

    def check(self, patterns: Iterable[str] = ()) -> None:
        """Before the work: refuse if nothing can be written, or others' files match a pattern."""
        nearest = next(p for p in (self.folder, *self.folder.absolute().parents) if lexists(p))
        try:
            probe(nearest)
        except OSError as error:
            raise InputError(
                f"{nearest} is no folder that can be written to ({error.strerror}); "
                "make room there, or give another --out."
            ) from error
        found = {p.relative_to(self.folder) for each in patterns for p in self.folder.glob(each)}
        found |= self._blocking(map(Path, patterns))
        self._refuse(found - self._own(self._digests(found)) - self._inherited())

    def publish(
        self, files: Mapping[Path, Path], move: bool = True, spare: Iterable[str] = ()
    ) -> None:
        """Put these files here under their names, in place of the writer's earlier ones.

        If one does not fit, the folder stays as it was. Earlier files that match a pattern in
        `spare` stay. Hidden files are state that others may change, so they are not listed.
        """
        files = {name: path for name, path in files.items() if not name.match(PATTERN)}
        shown = [name for name in files if not any(part.startswith(".") for part in name.parts)]
        new = dict(zip(shown, in_parallel(_digest, [files[name] for name in shown]), strict=True))
        present = self._digests({*shown, *self.written()})
        own, aside = self._own(present), self._inherited()
        theirs = {name for name in new if name in present and name not in own | aside}
        in_the_way = {name for name in theirs if present[name] != new[name]} | self._blocking(files)
        if self.attended:
            self._refuse(in_the_way)
        ours = {name: digest for name, digest in new.items() if name not in theirs - in_the_way}
        ours |= {name: present[name] for name in own - new.keys() if any(map(name.match, spare))}
        placed = {name: path for name, path in files.items() if name not in theirs - in_the_way}
        with replacing(placed, self.folder, move):
            # Both generations are listed meanwhile, so that a kill leaves no file disowned.
            self._list({*ours.items(), *((name, present[name]) for name in own)})
            self._move_aside(aside | in_the_way)
        with writing(self.folder):
            for name in own - ours.keys():
                (self.folder / name).unlink()
        self._list(ours.items())

    @contextmanager
    def staging(self, spare: Iterable[str] = ()) -> Iterator[Path]:
        """An empty folder on the same disk, whose files are published if no error comes."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            stage = TemporaryDirectory(dir=self.folder, prefix=".partial-")
        with stage:
            yield Path(stage.name)
            self.publish(files_in(Path(stage.name)), spare=spare)

    @property
    def _manifest(self) -> Path:
        return self.folder / PATTERN.replace("*", self.writer)

    def _list(self, files: Iterable[tuple[Path, str]]) -> None:
        entries = sorted((name.as_posix(), digest) for name, digest in files)
        write_whole(self._manifest, Manifest(files=tuple(entries)).model_dump_json().encode())

    def _digests(self, names: Iterable[Path]) -> dict[Path, str]:
        there = [name for name in names if lexists(self.folder / name)]
        return dict(zip(there, in_parallel(_digest, map(self.folder.joinpath, there)), strict=True))

    def _own(self, present: Mapping[Path, str]) -> set[Path]:
        entries = _entries([self._manifest])
        return {name for name, digest in present.items() if (name.as_posix(), digest) in entries}

    def _inherited(self) -> set[Path]:
        if self._manifest.exists():
            return set()
        found = {p.relative_to(self.folder) for p in self.unlisted(self.folder) if p.is_file()}
        here = self.folder.resolve()
        # A site's output lies two folders below the manifest of a simulation.
        others = {
            folder / name
            for folder in (here, *here.parents[:2])
            for name, _ in _entries(folder.glob(PATTERN))
        }
        return {name for name in found if here / name not in others}

    def _blocking(self, names: Iterable[Path]) -> set[Path]:
        """The files that stand where these need a folder."""
        parents = {parent: self.folder / parent for name in names for parent in name.parents}
        return {name for name, path in parents.items() if lexists(path) and not path.is_dir()}

    def _refuse(self, names: set[Path]) -> None:
        if names:
            raise InputError(
                f"The output could overwrite your {listed(sorted(map(str, names)))} in "
                f"{self.folder}, which this command did not write, or which changed since. "
                "Move that away, or write somewhere else."
            )

    def _move_aside(self, names: set[Path]) -> None:
        free = (self.folder / f"replaced-{number}" for number in count(1))
        aside = next(path for path in free if not lexists(path))
        for name in names:
            (aside / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).rename(aside / name)
        if names:
            log.warning("Earlier files that may have been edited are now in %s.", aside)


def _entries(manifests: Iterable[Path]) -> set[tuple[str, str]]:
    """What these manifests list. One that is damaged lists nothing, so nothing is deleted by it."""
    files = (entry for each in Manifest.load_readable(manifests) for entry in each.files)
    return {(n, digest) for n, digest in files if not {"..", "/"} & set(Path(n).parts)}


def _digest(path: Path) -> str:
    if not path.is_file():
        return "no file"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
