"""A recorded study, beside the true values that the coordinator never sees."""

from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pandas as pd

from benchmarks.recording import Recording, record
from benchmarks.studies import Tables
from multibrain_client.reading import read_frame
from multibrain_core.errors import MultibrainError
from multibrain_core.privacy.policy import Policy
from multibrain_core.study.schema import Study
from multibrain_core.values import Array
from multibrain_simulations.simulation import simulated_site


@dataclass(frozen=True)
class Observed:
    """A study's recording, with the tables that it was run on."""

    study: Study
    tables: Tables
    recording: Recording

    @classmethod
    def of(cls, study: Study, tables: Tables, policy: Policy | None = None) -> Self:
        records = (read_frame(table, study, site) for site, table in tables.items())
        with TemporaryDirectory() as folder:
            sites = [
                simulated_site(replace(r, policy=policy or r.policy), Path(folder)) for r in records
            ]
            recording = record(study, sites)
        if isinstance(recording.outcome, MultibrainError):
            raise recording.outcome
        return cls(study, tables, recording)

    @property
    def members(self) -> pd.DataFrame:
        """Everyone in the study, in the order of the plan's parts, with gaps filled as sites do."""
        tables = [self.tables[part.site].copy() for part in self.recording.plan.parts]
        for table in tables:
            read = table.filter(like="_thickness").where(lambda thickness: thickness > 0)
            table[read.columns] = read.fillna(read.mean())
        return pd.concat(tables)

    def standardised(self, people: pd.DataFrame) -> Array:
        space = self.recording.space
        return space.standard(people[list(space.layout.features)].to_numpy())

    @property
    def basis(self) -> Array:
        """(features, predictors)."""
        space = self.recording.space
        return np.eye(space.components) if space.basis is None else space.basis

    def labels(self, people: pd.DataFrame) -> Array:
        """The indicator of the second class, or the target's plain column."""
        target = people[self.study.target].to_numpy()
        if self.study.classes:
            return (target == self.study.classes[1]).astype(float)
        return self.recording.space.target.columns(target)[:, 0]
