"""A site's files, read and checked against a study. Nothing here leaves the site."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from multibrain_core.errors import InputError
from multibrain_core.policy import Policy
from multibrain_core.values import Array


@dataclass(frozen=True)
class Records:
    """One row a person. The frames share their index: the subject IDs, as text, sorted."""

    site: str
    features: pd.DataFrame
    """Floats, NaN where missing. Columns are sorted, and spelled the same way at every site."""
    covariates: pd.DataFrame
    """In the study's order and spelling. A column holds floats or text, and NaN where missing."""
    target: "pd.Series[float]"
    """The value, or the index of the class; NaN without a label."""
    policy: Policy = field(default_factory=Policy)
    files: Mapping[str, str] = field(default_factory=dict)
    """The file that each column came from."""
    notes: tuple[str, ...] = ()
    """Sentences for the operator on what was skipped or merged in reading."""

    @property
    def y(self) -> Array:
        return np.asarray(self.target, dtype=np.float64)

    def fault(self, column: str, problem: str) -> InputError:
        """An error that names this site, the column and its file."""
        files = self.files.get(column) or ", ".join(sorted(set(self.files.values())))
        return InputError(
            f"Site {self.site!r}, {files or 'its data'}, column {column!r}: {problem}"
        )
