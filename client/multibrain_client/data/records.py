"""A site's files, read and checked against a study. Nothing here leaves the site."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from multibrain_client.scans.index import Scans
from multibrain_core.errors import InputError
from multibrain_core.privacy.policy import Policy
from multibrain_core.values import Array, Mask, VoxelArray


@dataclass(frozen=True)
class Records:
    """A site's features, covariates and target for one study, with one row a person.

    The frames share their index: the subject IDs, as text, sorted.
    """

    site: str
    features: pd.DataFrame
    """Floats, NaN where missing. Columns are sorted, and spelled the same way at every site."""
    covariates: pd.DataFrame
    """The study's covariates and confounds. A column holds floats or text, NaN where missing."""
    target: "pd.Series[float]"
    """The value, or the index of the class; NaN without a label. With no target, 0."""
    policy: Policy = field(default_factory=Policy)
    files: Mapping[str, str] = field(default_factory=dict)
    """The file that each column came from."""
    notes: tuple[str, ...] = ()
    """Sentences for the operator on what was skipped or merged in reading."""
    scanners: Mapping[str | tuple[str, str], str] = field(default_factory=dict)
    """Each subject's scanner, if the site names them. With `sessions`, each scan's."""
    visits: "Records | None" = None
    """In a study of all visits or for a saved model, every scan of these people, with a row each.

    A person's scans are together and in order, and the first is their row here.
    """
    every_scan: "Records | None" = None
    """The same where the study is fitted on one visit, but its analysis takes them all here."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    order: tuple[tuple[str, str], ...] = ()
    """Each feature's name, and each scan's subject and session, as the site's tables have them."""
    sessions: tuple[str, ...] = ()
    """Each row's session, in the records that are another's `visits`."""
    predicted_only: frozenset[str] = frozenset()
    """Subjects at a level in the study's `predict_only` or with a doubtful scan, who have no
    label, and for a saved model those outside its `[include]`."""
    reference: frozenset[str] = frozenset()
    """Subjects whom site.toml names as known members of the reference class."""
    expected_rates: tuple[float, ...] = ()
    """The share of each class that site.toml expects, in the study's order."""
    processing: Mapping[str, str] = field(default_factory=dict)
    """How site.toml says the features were made, such as the FreeSurfer version."""
    parcellation: str = ""
    """Desikan or DKT, if the tables tell which their cortical regions are of."""
    same_units: tuple[str, ...] = ()
    """Columns that site.toml says are in the study's units, however unusual their size."""
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many people or scans each step of the selection left out, in order."""
    scans: Scans | None = None
    """In a study of voxels. `features` has no columns until these are reduced to components."""
    images_stamp: str = ""
    """Changes whenever the files of these people's images do."""
    voxelwise: Array | None = None
    """The same components, after ComBat on the voxels."""
    voxel_effects: Mapping[str, VoxelArray] = field(default_factory=dict)
    """What ComBat found for each scanner, if it is to be saved."""

    @cached_property
    def places(self) -> dict[str, int]:
        """Each feature's column, in order."""
        return {name: place for place, name in enumerate(self.features.columns.tolist())}

    @property
    def y(self) -> Array:
        return np.asarray(self.target, dtype=np.float64)

    def among(self, subjects: frozenset[str]) -> Mask:
        return self.target.index.isin(subjects)

    @property
    def scanner(self) -> NDArray[np.str_]:
        subjects = self.target.index.tolist()
        rows = zip(subjects, self.sessions, strict=True) if self.sessions else subjects
        return np.array([self.scanners.get(row, "") for row in rows], str)

    def having(self, columns: tuple[str, ...]) -> Mask:
        """Who has a value in each of these covariates."""
        return np.asarray(self.covariates[list(columns)].notna().all(axis=1), dtype=bool)

    def fault(self, column: str, problem: str) -> InputError:
        """An error that names this site, the column and its file."""
        files = self.files.get(column) or ", ".join(sorted(set(self.files.values())))
        return InputError(
            f"Site {self.site!r}, {files or 'its data'}, column {column!r}: {problem}"
        )
