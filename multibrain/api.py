"""Run a study on data frames."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pandas as pd

from multibrain_client.data.columns import check_units
from multibrain_client.data.records import Records
from multibrain_client.prediction.outputs import tabulate
from multibrain_client.prediction.predicting import Predicted, PredictionRows, predict_site
from multibrain_client.reading import read_frame
from multibrain_core.errors import InputError, listed
from multibrain_core.methods.model_file import ModelFile
from multibrain_core.privacy.policy import OPEN
from multibrain_core.study.schema import Study
from multibrain_core.study.toml import check_settings
from multibrain_core.system.files import folder_name
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.results import Outcome, StudyResults
from multibrain_simulations.simulation import federate, simulate, simulated_site

PolicyName = Literal["default", "open"]


@dataclass(frozen=True)
class FinishedStudy:
    """The scores, models and predictions of a study that `run_study` has run.

    Attributes
    ----------
    results : StudyResults
        All that results.json holds, as attributes. Its subclass is that of the study's analysis.
    models : dict of str to ModelFile
        Each method's model, fitted on all sources. `save(path)` writes it for `multibrain predict`.
    validation : pandas.DataFrame
        The held-out predictions for labelled people: all sites' validation.csv, with a column
        `site`.
    predictions : pandas.DataFrame
        The predictions for unlabelled people: all sites' predictions.csv, with a column `site`.
    """

    results: StudyResults
    models: dict[str, ModelFile]
    validation: pd.DataFrame
    predictions: pd.DataFrame

    @property
    def _prediction(self) -> PredictionResults:
        if not isinstance(self.results, PredictionResults):
            analysis = self.results.study.analysis
            raise InputError(f"The analysis {analysis!r} predicts nothing; read `results`.")
        return self.results

    @property
    def scores(self) -> pd.DataFrame:
        """The held-out scores, with a row for each method, best first."""
        scores = {name: dict(result) for name, result in self._prediction.ranked.items()}
        frame = pd.DataFrame.from_dict(scores, orient="index")
        return frame.select_dtypes("number").dropna(axis="columns", how="all")

    def predict(self, frame: pd.DataFrame, method: str | None = None) -> pd.DataFrame:
        """Adapt a model to a target site's table, and predict its people.

        Parameters
        ----------
        frame : pandas.DataFrame
            One site's table, with subject IDs and the study's features and covariates.
        method : str, optional
            Whose model to use. By default that of the method which the verdict is about.

        Returns
        -------
        pandas.DataFrame
            The columns of predictions.csv, with a row for each person who has enough values.

        Raises
        ------
        InputError
            If the method has no model, or the table cannot be used.
        """
        method = method or self._prediction.verdict.method
        if method not in self.models:
            raise InputError(
                f"There is no model {method!r}; choose from {listed(self.models, 20)}."
            )
        file = self.models[method]
        records = read_frame(frame, file.study, "new site")
        header, lines = tabulate(
            [PredictionRows.of(predict_records(file, records))], file.study.classes
        )
        return pd.DataFrame(lines, columns=header)


def run_study(
    data: pd.DataFrame | Mapping[str, pd.DataFrame],
    *,
    site_column: str = "site",
    out: str | Path | None = None,
    policy: PolicyName = "default",
    **settings: Any,
) -> FinishedStudy:
    """Simulate a study on one frame with a column of sites, or on a frame for each site.

    The sites run in this process, behind the same gate as deployed ones.

    Parameters
    ----------
    data : pandas.DataFrame or mapping of str to pandas.DataFrame
        The sites' tables, with subject IDs in a column or in a named index.
    site_column : str, default "site"
        The column that names each row's site, if `data` is one frame.
    out : str or pathlib.Path, optional
        A folder for the report and all other output. Without it no file is kept.
    policy : {"default", "open"}, default "default"
        The disclosure rules. "open" is for public data only.
    **settings
        The keys of a study file, such as `target`, `features` and `methods`.

    Returns
    -------
    FinishedStudy
        The scores, models and predictions.

    Raises
    ------
    InputError
        If the data or the settings cannot be used. The message names the place and the remedy.

    Examples
    --------
    >>> done = run_study(frame, target="age", features="*_thickness")  # doctest: +SKIP
    >>> done.scores  # doctest: +SKIP
    """
    study = make_study(settings)
    if not isinstance(data, pd.DataFrame | Mapping):
        raise InputError(
            "The data must be a data frame, or a dictionary of one for each site; "
            "for arrays, use multibrain.estimators."
        )
    if isinstance(data, pd.DataFrame):
        if site_column not in data or data[site_column].isna().any():
            raise InputError(f"Every row needs a site in column {site_column!r}; set site_column.")
        data = {
            str(site): rows.drop(columns=site_column) for site, rows in data.groupby(site_column)
        }
    records = [read_frame(frame, study, str(site)) for site, frame in data.items()]
    with TemporaryDirectory() as temporary:
        folder = Path(out or temporary)
        outcome = run_records(study, records, policy, folder, report=out is not None)
        if not isinstance(outcome.results, PredictionResults):
            return FinishedStudy(outcome.results, outcome.models, pd.DataFrame(), pd.DataFrame())
        validation, predictions = (
            _written(folder, records, name, study) for name in ("validation.csv", "predictions.csv")
        )
    return FinishedStudy(outcome.results, outcome.models, validation, predictions)


def make_study(settings: dict[str, Any]) -> Study:
    """A checked study from keyword settings, which may hold NumPy's and pandas' values."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value.tolist() if hasattr(value, "tolist") else value

    return check_settings(plain(settings), Study)


def predict_records(file: ModelFile, records: Records) -> Predicted:
    """Predict one site's records, with a warning for each remark of `multibrain predict`."""
    check_units(records, file.study, file.space.layout)
    predicted = predict_site(file, records)
    for remark in predicted.remarks:
        warnings.warn(remark, stacklevel=3)
    return predicted


def run_records(
    study: Study, records: list[Records], policy: PolicyName, folder: Path, report: bool
) -> Outcome[Any]:
    """Run a study on the sites' records. The coordinator writes to `folder` only if `report`."""
    if policy not in ("default", "open"):
        raise InputError(f"The policy is {policy!r}; choose 'default' or 'open'.")
    if policy == "open":
        records = [replace(each, policy=OPEN) for each in records]
        study = study.replace(release="exact") if study.protected else study
    if report:
        return simulate(study, records, folder)
    return federate(study, [simulated_site(each, folder) for each in records])


def _written(folder: Path, records: list[Records], name: str, study: Study) -> pd.DataFrame:
    """One of the sites' tables, end to end, without the quotes that protect a spreadsheet."""
    texts = ["subject", "prediction"] if study.classes else ["subject"]
    frames = []
    for site in (each.site for each in records):
        path = folder / "sites" / folder_name(site) / name
        frame = pd.read_csv(path, dtype=dict.fromkeys(texts, str), keep_default_na=False)
        frame[texts] = frame[texts].replace(r"^'(?=[-=+@])", "", regex=True)
        frames.append(frame.assign(site=site)[["site", *frame]])
    return pd.concat([frame for frame in frames if len(frame)] or frames, ignore_index=True)
