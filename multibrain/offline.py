"""Use a saved model on a data frame, as `multibrain predict` and `export` do on a folder."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from multibrain_client.analyses import one_table
from multibrain_client.data.columns import check_units
from multibrain_client.data.records import Records
from multibrain_client.prediction.outputs import tabulate
from multibrain_client.prediction.predicting import Predicted, PredictionRows, predict_scans
from multibrain_client.reading import read_frame
from multibrain_core.errors import InputError
from multibrain_core.methods.model_file import ModelFile, StoredModel
from multibrain_core.study.schema import Study

NEW_SITE = "new site"
SEVERAL_SITES = (
    "These rows are of several sites, and were adapted to as one. Predict each site's by "
    "themselves, or call the column 'scanner'."
)
QUOTED = r"^'(?=[-=+@])"


def load_model(path: str | Path) -> StoredModel:
    """Read a model that a study of any analysis has saved.

    Parameters
    ----------
    path : str or pathlib.Path
        A file in a study's `models` folder, or one written by a model's `save`.

    Returns
    -------
    StoredModel
        The model, for `predict`. Its `study` has the settings that it was fitted with.

    Raises
    ------
    InputError
        If the file is no model, or is damaged.
    """
    return StoredModel.load(Path(path))


def predict(model: StoredModel | str | Path, frame: pd.DataFrame) -> pd.DataFrame:
    """Adapt a model to one site's table, and apply it to the site's people.

    Parameters
    ----------
    model : StoredModel, str or pathlib.Path
        From `load_model` or a finished study's `models`, or the path of its file.
    frame : pandas.DataFrame
        The table, with subject IDs and the columns that the model uses.

    Returns
    -------
    pandas.DataFrame
        A row for each scan: its prediction, z scores, brain-age gap or harmonised features, as
        the command `multibrain predict` or, for harmonisation, `export` writes them.

    Raises
    ------
    InputError
        If the table cannot be used, or the model is one of images.
    """
    model = model if isinstance(model, StoredModel) else load_model(model)
    if model.study.has_images:
        raise InputError(
            "Images are read from a site's folder; use the command `multibrain predict`."
        )
    if isinstance(model, ModelFile):
        records = read_frame(frame, model.study, NEW_SITE, everyone=True)
        if not records.scanners and "site" in frame and frame["site"].nunique() > 1:
            warnings.warn(SEVERAL_SITES, stacklevel=2)
        rows = PredictionRows.marked(predict_records(model, records))
        header, lines = tabulate([rows], model.study.classes)
        return pd.DataFrame(lines, columns=header)
    with TemporaryDirectory() as temporary:
        path, table = Path(temporary, "model.npz"), Path(temporary, f"{NEW_SITE}.csv")
        model.save(path)
        frame.to_csv(table, index=any(frame.index.names))
        written, said = one_table(path, table, Path(temporary, "out"))
        for sentence in said:
            if temporary not in sentence:
                warnings.warn(sentence, stacklevel=2)
        return read_output(written, model.study)


def read_output(path: Path, study: Study) -> pd.DataFrame:
    """A table that a site wrote, without the quotes that protect a spreadsheet."""
    classifies = study.analysis == "prediction" and study.classes
    texts = ["subject", "session", "since", "scanner", *(["prediction"] if classifies else [])]
    types = dict.fromkeys(texts, str)
    frame = pd.read_csv(path, dtype=types, keep_default_na=False, na_values=["", "nan"])
    own = frame.columns.intersection(texts)
    frame[own] = frame[own].replace(QUOTED, "", regex=True)
    return frame.set_axis(frame.columns.str.replace(QUOTED, "", regex=True), axis="columns")


def predict_records(file: ModelFile, records: Records) -> Predicted:
    """Predict one site's records, with a warning for each remark of `multibrain predict`."""
    check_units(records, file.study, file.space.layout)
    predicted = predict_scans(file, records)
    for remark in predicted.remarks:
        warnings.warn(remark, stacklevel=3)
    return predicted
