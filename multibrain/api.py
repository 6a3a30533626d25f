"""Run a study on data frames or site folders."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import pandas as pd

from multibrain.finished import FinishedStudy
from multibrain_client.data.records import Records
from multibrain_client.reading import read_frame
from multibrain_core.errors import InputError
from multibrain_core.privacy.policy import OPEN
from multibrain_core.study.file import with_files
from multibrain_core.study.schema import Study
from multibrain_core.study.toml import check_settings
from multibrain_simulations.simulation import (
    check_apart,
    federate,
    read_sites,
    simulate,
    simulated_site,
)

PolicyName = Literal["default", "open"]


def run_study(
    data: pd.DataFrame | Mapping[str, pd.DataFrame] | str | Path,
    *,
    site_column: str = "site",
    out: str | Path | None = None,
    policy: PolicyName = "default",
    **settings: Any,
) -> FinishedStudy:
    """Simulate a study of any analysis, on data frames or on a folder of site folders.

    The sites run on this machine, behind the same gate as deployed ones.

    Parameters
    ----------
    data : pandas.DataFrame, mapping of str to pandas.DataFrame, str or pathlib.Path
        One table or a table for each site, with subject IDs in a column or in a named index. A
        path is that of one table or of a folder of site folders, which can hold images.
    site_column : str, default "site"
        The column that names each row's site, if `data` is one table.
    out : str or pathlib.Path, optional
        A folder for the report and all other output. Without it no file is kept.
    policy : {"default", "open"}, default "default"
        The disclosure rules. "open" is for public data only.
    **settings
        The keys of a study file, such as `analysis`, `target`, `features` and `terms`.

    Returns
    -------
    FinishedStudy
        The tables, results and models.

    Raises
    ------
    InputError
        If the data or the settings cannot be used. The message names the place and the remedy.

    Examples
    --------
    >>> done = run_study(frame, target="age", features="*_thickness")  # doctest: +SKIP
    >>> done.scores  # doctest: +SKIP
    """
    study = with_files(make_study(settings), Path(), "The study")
    if out is not None and isinstance(data, str | Path):
        check_apart(Path(data), Path(out))
    study, records = under_policy(study, _read(data, study, site_column), policy)
    with TemporaryDirectory() as temporary:
        folder = Path(out or temporary)
        if out is None:
            outcome = federate(study, [simulated_site(each, folder) for each in records])
        else:
            outcome = simulate(study, records, folder)
        return FinishedStudy.of(outcome, folder)


def _read(data: object, study: Study, site_column: str) -> list[Records]:
    if isinstance(data, str | Path):
        return read_sites(Path(data), study, site_column if Path(data).is_file() else None)
    if isinstance(data, pd.DataFrame):
        if site_column in data.index.names and site_column not in data:
            data = data.reset_index(site_column)
        if site_column not in data or data[site_column].isna().any():
            raise InputError(f"Every row needs a site in column {site_column!r}; set site_column.")
        data = {site: rows.drop(columns=site_column) for site, rows in data.groupby(site_column)}
    if not (isinstance(data, Mapping) and all(isinstance(v, pd.DataFrame) for v in data.values())):
        raise InputError(
            "The data must be a data frame, a dictionary of one for each site, or a path; "
            "for arrays, use multibrain.estimators."
        )
    return [read_frame(frame, study, str(site)) for site, frame in data.items()]


def make_study(settings: dict[str, Any]) -> Study:
    """A checked study from keyword settings, which may hold NumPy's and pandas' values."""

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return value.tolist() if hasattr(value, "tolist") else value

    return check_settings(plain(settings), Study)


def under_policy(
    study: Study, records: list[Records], policy: PolicyName
) -> tuple[Study, list[Records]]:
    """The study and its sites under a policy. Open data need no protection."""
    if policy not in ("default", "open"):
        raise InputError(f"The policy is {policy!r}; choose 'default' or 'open'.")
    if policy == "default":
        return study, records
    exact = study.replace(release="exact") if study.protected else study
    return exact, [replace(each, policy=OPEN) for each in records]
