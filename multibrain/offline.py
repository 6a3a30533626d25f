"""Use a saved model on a data frame, as `multibrain predict` and `export` do on a folder."""

import warnings
from pathlib import Path

from multibrain_client.data.columns import check_units
from multibrain_client.data.records import Records
from multibrain_client.prediction.predicting import Predicted, predict_scans
from multibrain_core.methods.model_file import ModelFile, StoredModel


def load_model(path: str | Path) -> StoredModel:
    """Read a model that a study of any analysis has saved.

    Parameters
    ----------
    path : str or pathlib.Path
        A file in a study's `models` folder, or one written by a model's `save`.

    Returns
    -------
    StoredModel
        The model, for `predict` and `export`. Its `study` has the settings that it was fitted with.

    Raises
    ------
    InputError
        If the file is no model, or is damaged.
    """
    return StoredModel.load(Path(path))


def predict_records(file: ModelFile, records: Records) -> Predicted:
    """Predict one site's records, with a warning for each remark of `multibrain predict`."""
    check_units(records, file.study, file.space.layout)
    predicted = predict_scans(file, records)
    for remark in predicted.remarks:
        warnings.warn(remark, stacklevel=3)
    return predicted
