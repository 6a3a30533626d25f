"""A site harmonises its own scans: as the last step of a study, or offline with its model."""

import logging
from pathlib import Path

from multibrain_client.analyses.harmonisation.scans import SiteScans
from multibrain_client.analyses.harmonisation.writing import write_features, write_images
from multibrain_client.data.columns import check_units
from multibrain_client.data.observations import of_any_diagnosis
from multibrain_client.data.records import Records
from multibrain_client.prediction.exports import HARMONISED
from multibrain_client.prediction.outputs import write_notes
from multibrain_client.prediction.places import export_destination
from multibrain_client.preparation.scaled import ScaledState
from multibrain_client.reading import read_site
from multibrain_core.analyses.harmonisation import HarmonisationFile, ImageStandard, TableStandard
from multibrain_core.data.feature_space import Space
from multibrain_core.errors import InputError
from multibrain_core.study.schema import Study

log = logging.getLogger(__name__)

Standard = TableStandard | ImageStandard


def take(step: Standard, state: ScaledState, folder: Path) -> None:
    """Write the site's harmonised scans, and notes on them."""
    try:
        notes = harmonise(step, state.records, state.study, state.space, folder)
    except InputError as error:
        # Who guides depends on clinical values, so a refusal could tell the coordinator of them.
        log.warning("%s", error)
        notes = [str(error)]
    write_notes(folder, (*state.records.notes, *notes))


def export_folder(model: Path, folder: Path, out: Path) -> list[str]:
    """Write a site's harmonised scans with a saved model, and return notes for its operator."""
    file = HarmonisationFile.load(model)
    file = file.replace(study=of_any_diagnosis(file.study))
    records = read_site(folder, file.study.replace(visit="all"), everyone=True)
    check_units(records, file.study.concealed, file.space.layout)
    with export_destination(file.study, folder, out, "harmonisation").staging() as stage:
        return [*records.notes, *harmonise(file.standard, records, file.study, file.space, stage)]


def one_table(model: Path, data: Path, out: Path) -> tuple[Path, list[str]]:
    """The harmonised features."""
    return out / HARMONISED, export_folder(model, data, out)


def harmonise(
    standard: Standard, records: Records, study: Study, space: Space, folder: Path
) -> list[str]:
    """Write harmonised.csv or the harmonised images, and return notes on them."""
    scans = SiteScans.of(records, study, space)
    if isinstance(standard, ImageStandard):
        return [*write_images(standard, scans, folder), *scans.notes()]
    return [*write_features(standard, scans, folder), *scans.notes()]


OFFLINE = {"export": export_folder}
