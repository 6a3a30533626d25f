"""What `run_study` returns: a study's tables as frames, its results and its models."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

import pandas as pd

from multibrain.offline import predict, read_output
from multibrain.terminal import plain_console
from multibrain_core.errors import InputError, listed
from multibrain_core.methods.model_file import StoredModel
from multibrain_server.analyses import analysis_named
from multibrain_server.analyses.prediction.results import PredictionResults
from multibrain_server.report.tables import TABLES
from multibrain_server.results import Outcome, StudyResults

HTML = '<pre style="line-height: 1.3; white-space: pre-wrap">{code}</pre>'


@dataclass(frozen=True, repr=False)
class FinishedStudy:
    """The tables, results and models of a study that `run_study` has run.

    Attributes
    ----------
    results : StudyResults
        All that results.json holds, as attributes. Its subclass is that of the study's analysis.
    models : dict of str to StoredModel
        Each model, by the name of its file. `save(path)` writes it for `multibrain predict`.
    tables : dict of str to pandas.DataFrame
        Each table, by the name of its file. Those that sites write for themselves come end to end,
        with a column `site`, and after `sites/` where the coordinator has a table of that name.
    """

    results: StudyResults
    models: Mapping[str, StoredModel]
    tables: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, outcome: Outcome[Any], folder: Path) -> Self:
        """The study whose sites wrote under `folder`."""
        results = outcome.results
        makers = (*analysis_named(results.study.analysis).report.tables, *TABLES)
        tables = {rows.__name__: pd.DataFrame(list(rows(results))) for rows in makers}
        filled = {name: table for name, table in tables.items() if len(table)}
        for name, table in _site_tables(folder, results).items():
            filled[f"sites/{name}" if name in tables else name] = table
        return cls(results, outcome.models, filled)

    def __repr__(self) -> str:
        return (
            f"<FinishedStudy: {self.results.study.analysis} at {len(self.results.sites)} sites; "
            f"tables {listed(self.tables, 20)}; models {listed(self.models, 20) or 'none'}>"
        )

    def _repr_html_(self) -> str:
        """What the terminal shows of the study, for a notebook."""
        console = plain_console(record=True, file=StringIO(), width=100, force_jupyter=False)
        for shown in analysis_named(self.results.study.analysis).in_brief(self.results):
            console.print(shown)
        console.print(f"\nTables: {', '.join(self.tables)}")
        return console.export_html(code_format=HTML, inline_styles=True)

    @property
    def _prediction(self) -> PredictionResults:
        if not isinstance(self.results, PredictionResults):
            analysis = self.results.study.analysis
            raise InputError(f"The analysis {analysis!r} compares no predictors; read `tables`.")
        return self.results

    @property
    def scores(self) -> pd.DataFrame:
        """The held-out scores, with a row for each method, best first."""
        scores = {name: dict(result) for name, result in self._prediction.ranked.items()}
        frame = pd.DataFrame.from_dict(scores, orient="index")
        return frame.select_dtypes("number").dropna(axis="columns", how="all")

    @property
    def validation(self) -> pd.DataFrame:
        """The held-out predictions for labelled people."""
        return self.tables.get("validation", pd.DataFrame())

    @property
    def predictions(self) -> pd.DataFrame:
        """The predictions for unlabelled people."""
        return self.tables.get("predictions", pd.DataFrame())

    def predict(self, frame: pd.DataFrame, method: str | None = None) -> pd.DataFrame:
        """Adapt a model to a target site's table, and predict its people.

        Parameters
        ----------
        frame : pandas.DataFrame
            One site's table, with subject IDs and the study's features and covariates.
        method : str, optional
            Whose model to use. By default the only one, or that which the verdict is about.

        Returns
        -------
        pandas.DataFrame
            What `multibrain.predict` gives.

        Raises
        ------
        InputError
            If the method has no model, or the table cannot be used.
        """
        if not self.models:
            raise InputError(
                f"The analysis {self.results.study.analysis!r} makes no model; read `tables`."
            )
        if method is None and isinstance(self.results, PredictionResults):
            method = self.results.verdict.method
        method = method or next(iter(self.models))
        if method not in self.models:
            raise InputError(
                f"There is no model {method!r}; this study has {listed(self.models, 20)}."
            )
        return predict(self.models[method], frame)


def _site_tables(folder: Path, results: StudyResults) -> dict[str, pd.DataFrame]:
    """The sites' own tables, end to end."""
    parts = defaultdict(list)
    for path in sorted(folder.glob("sites/*/*.csv")):
        if (site := unquote(path.parent.name)) in results.sites:
            frame = read_output(path, results.study).drop(columns="site", errors="ignore")
            sites = pd.Series(site, frame.index, name="site")
            parts[path.stem].append(pd.concat([sites, frame], axis=1))
    return {
        name: pd.concat([each for each in frames if len(each)] or frames, ignore_index=True)
        for name, frames in parts.items()
    }
