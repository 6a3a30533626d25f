"""What a site keeps inside its folder, and frozen copies of its data."""

import re
import shutil
from pathlib import Path

from multibrain_client.data.records import Records
from multibrain_client.reading import read_site, site_files, site_images
from multibrain_client.reading.folder import site_settings, with_ids_read
from multibrain_core.errors import InputError, within
from multibrain_core.study.schema import Study
from multibrain_core.system.files import write_whole

STATE = ".multibrain"
"""The private folder of a site's secret, ledger and frozen data."""


def data_folder(folder: Path) -> Path:
    """Where studies read this site's data: the frozen copy in use, or else the folder itself."""
    name = frozen_name(folder)
    return _frozen(folder) / name if name else folder


def read_for_study(folder: Path, study: Study, name: str, cache: Path | None = None) -> Records:
    """A site's records as studies see them: perhaps frozen, but without anyone now excluded."""
    return read_site(data_folder(folder), study, name, cache, withdrawn(folder))


def withdrawn(folder: Path) -> tuple[str, ...]:
    """While a frozen copy is in use, the IDs that the site's own site.toml excludes today."""
    if not frozen_name(folder):
        return ()
    with within(f"Site {folder.resolve().name!r}", ", "):
        return tuple(with_ids_read(folder, site_settings(folder)).exclude)


def frozen_name(folder: Path) -> str | None:
    """The name of the frozen copy that studies use, if any."""
    marker = _marker(folder)
    return marker.read_text(encoding="utf-8") if marker.exists() else None


def freeze(folder: Path, name: str) -> bool:
    """Have studies use the copy with this name. It is made if it is new, which is returned."""
    copy = _copy(folder, name)
    new = not copy.exists()
    if new:
        files = [path.absolute() for path in (*site_files(folder), *site_images(folder))]
        partial = copy.with_name(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        for path in files:
            if ".." in path.parts[len(folder.absolute().parts) :] or not path.is_relative_to(
                folder.absolute()
            ):
                raise InputError(f"{path} is outside {folder}; move it there to freeze it.")
        (folder / STATE).mkdir(mode=0o700, exist_ok=True)
        for path in files:
            target = partial / path.relative_to(folder.absolute())
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        partial.rename(copy)
    write_whole(_marker(folder), name.encode())
    return new


def thaw(folder: Path, delete: str | None = None) -> None:
    """Have studies read the folder itself again, or delete one frozen copy."""
    if delete is not None:
        if not _copy(folder, delete).exists():
            raise InputError(f"{folder} has no frozen copy called {delete!r}.")
        shutil.rmtree(_copy(folder, delete))
    if delete in (None, frozen_name(folder)):
        _marker(folder).unlink(missing_ok=True)


def _frozen(folder: Path) -> Path:
    return folder / STATE / "frozen"


def _marker(folder: Path) -> Path:
    return _frozen(folder) / ".in-use"


def _copy(folder: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name):
        raise InputError(f"{name!r} cannot name a frozen copy; use letters, digits, - and _.")
    return _frozen(folder) / name
