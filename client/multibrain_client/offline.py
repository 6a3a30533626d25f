"""Use a saved model at a site with no coordinator."""

from pathlib import Path

from multibrain_client.columns import check_units
from multibrain_client.outputs import reading_notes, write_predictions
from multibrain_client.predicting import predict_site
from multibrain_client.reading import read_site, site_files
from multibrain_core.errors import InputError
from multibrain_core.model_file import ModelFile


def predict_folder(model: Path, folder: Path, out: Path, save_adapted: Path | None) -> list[str]:
    """Write predictions for a site's subjects, and return what its operator should be told."""
    file = ModelFile.load(model)
    records = read_site(folder, file.study)
    inputs = {path.resolve() for path in (model, *site_files(folder))}
    for path in filter(None, (out, save_adapted)):
        if path.resolve() in inputs or path.is_dir():
            raise InputError(f"{path} is a folder or one of the inputs; name a new file.")
    check_units(records, file.study, file.space.layout)
    result = predict_site(file, records)
    write_predictions(out, {file.method: (result.subjects, result.predictions)}, file.study.classes)
    if save_adapted:
        result.adapted.save(save_adapted)

    if file.adaptation:
        how = f"Used the saved adaptation to site {file.adaptation.site!r}."
    elif result.adapted.model.to_bytes() == file.model.to_bytes():
        how = f"Used {file.method} as it is: it had nothing to adapt to here."
    else:
        how = (
            f"Adapted {file.method} to site {records.site!r} from its {len(result.subjects)} "
            f"subjects, {result.labelled.sum()} of them labelled."
        )
    done = f"Wrote {len(result.subjects)} predictions to {out}."
    return [*reading_notes(records), how, *result.remarks, done]
