"""Where `predict` and `export` may write, for a model of any analysis."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from glob import escape
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from multibrain_client.reading import site_files, site_images
from multibrain_client.voxels.harmonised import FOLDER
from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import ModelFile, StoredModel
from multibrain_core.study.schema import Study
from multibrain_core.system.files import files_in, folder_name, write_table, writing
from multibrain_core.system.output import unlisted
from multibrain_core.system.output.manifest import Destination


@dataclass(frozen=True)
class PredictionFiles:
    """Where `predict` writes its table and any adapted model. Both places are known to be free."""

    table: tuple[Destination, str]
    model: tuple[Destination, str] | None

    @classmethod
    def claim(
        cls, study: Study, model: Path, folder: Path, out: Path, save_adapted: Path | None
    ) -> Self:
        """Refuse a place that holds an input, or any file that this command did not write."""
        inputs = {path.resolve() for path in (model, *_inputs(study, folder))}
        if save_adapted and save_adapted.resolve() == out.resolve():
            raise InputError(f"{out} cannot hold both predictions and a model; name two files.")

        def free(path: Path, writer: str, old: unlisted.Finder) -> tuple[Destination, str]:
            if path.resolve() in inputs or path.is_dir():
                raise InputError(f"{path} is a folder or one of the inputs; name a new file.")
            destination = Destination(path.parent, f"{writer}-{path.name}", old)
            destination.check([escape(path.name)])
            return destination, path.name

        return cls(
            free(out, "predictions", unlisted.prediction_table(out)),
            free(save_adapted, "model", partial(_old_model, save_adapted))
            if save_adapted
            else None,
        )

    def write(
        self,
        header: Iterable[str],
        lines: Iterable[Iterable[object]],
        adapted: StoredModel,
        basis: Path | None = None,
    ) -> None:
        """Put the table in place, and if asked the model, with the basis of any images."""
        with self.staging(adapted, basis) as table:
            write_table(table, header, lines)

    @contextmanager
    def staging(self, adapted: StoredModel, basis: Path | None = None) -> Iterator[Path]:
        """Where to write the table. Whatever is written beside it is put in place with it."""
        destination, name = self.table
        with destination.staging() as stage:
            yield stage / name
        if self.model:
            destination, name = self.model
            with writing(destination.folder / name), TemporaryDirectory() as temporary:
                adapted.save(Path(temporary, name))
                files = files_in(Path(temporary)) | ({Path(basis.name): basis} if basis else {})
                # Another model there may need an earlier basis.
                destination.publish(files, move=False, spare=["*"])


def export_destination(study: Study, folder: Path, out: Path, method: str) -> Destination:
    """The place for what a model exports of a site, once it is known to hold none of its data."""
    inputs = {path.resolve() for path in (folder, *_inputs(study, folder))}
    if out.resolve() in inputs:
        raise InputError(f"Tables in {out} would be read as the site's data; name another folder.")
    if study.voxelwise and (out / FOLDER).resolve() in {path.parent for path in inputs}:
        raise InputError(f"{out / FOLDER} holds the site's data; name another folder.")
    old = partial(unlisted.exported_files, method=method)
    destination = Destination(out, f"export-{folder_name(method)}", old)
    destination.check()
    return destination


def _old_model(path: Path, folder: Path) -> Iterator[Path]:
    with suppress(InputError):
        if ModelFile.load(path).adaptation:
            yield path


def _inputs(study: Study, folder: Path) -> list[Path]:
    return site_files(folder) + (site_images(folder) if study.has_images else [])
