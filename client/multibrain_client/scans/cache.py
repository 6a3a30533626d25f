"""A private folder for decompressed images, and for what one reading of each file found."""

import shutil
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from multibrain_core.images.read import companions
from multibrain_core.system.files import writing


def stamp(path: Path) -> str:
    """A token of a file's state, which changes whenever it or a companion does."""
    statuses = (file.stat() for file in (path, *companions(path)))
    return " ".join(f"{each.st_size} {each.st_mtime_ns} {each.st_ctime_ns}" for each in statuses)


class Cache:
    """A private folder with a place for each image file's unpacked copy and survey."""

    def __init__(self, folder: Path | None = None) -> None:
        """Without a folder to keep it in, it lasts as long as this object."""
        self._lasting = folder is not None
        if folder is None:
            self._temporary = TemporaryDirectory(prefix="multibrain-")
            folder = Path(self._temporary.name)
        self.folder = folder
        with writing(folder):
            for private in (folder.parent, folder, folder / "files"):
                private.mkdir(mode=0o700, exist_ok=True)

    def place(self, source: Path) -> Path:
        """The folder for all that comes from this file as it now is."""
        name = sha256(bytes(source.resolve()) + stamp(source).encode()).hexdigest()
        return self.folder / "files" / name[:32]

    def keep_only(self, sources: Iterable[Path]) -> None:
        if not self._lasting:
            return
        current = {self.place(source) for source in sources if source.exists()}
        for place in set((self.folder / "files").iterdir()) - current:
            shutil.rmtree(place)
