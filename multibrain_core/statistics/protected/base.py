"""The one shape of a statistic that may read a clinical target: a sum of bounded vectors."""

from abc import abstractmethod
from functools import reduce
from itertools import islice
from operator import add
from typing import Any, NamedTuple, final

import numpy as np
from pydantic import Field, PositiveFloat

from multibrain_core.data.sample import Subjects, Target
from multibrain_core.privacy.gaussian import in_steps
from multibrain_core.statistics.base import Statistic
from multibrain_core.study.schema import Study
from multibrain_core.values import Array

BLOCK = 256
"""People whose vectors are held at a time."""


class SumInSteps(NamedTuple):
    """A protected total, in steps of its bound over `GRID`."""

    sums: Array


class Protected(Statistic[SumInSteps]):
    """A sum of one vector a person, to which the site adds noise.

    A subclass cannot get its sensitivity wrong. `known` sees everyone and no label, `contribution`
    sees one person and their label, and what it returns is clipped. So whatever the two compute,
    one label moves the sum by at most twice the bound.
    """

    total = SumInSteps
    noisy = True

    mu: float = Field(ge=1e-3, le=100)
    """What the release costs each person behind it."""
    bound: PositiveFloat

    @classmethod
    def serves(cls, study: Study) -> bool:
        return study.protected and super().serves(study)

    def known(self, sample: Any) -> Array:
        """A row for each person, of what their contribution needs beside their label."""
        return sample.y

    @abstractmethod
    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        """One person's part of the sum, from their row of `known` and their label, (1,)."""

    @final
    def compute(self, sample: Subjects) -> SumInSteps:
        people = zip(self.known(sample.without_target()), sample.y[:, None], strict=True)
        vectors = (self.contribution(known, y.copy(), sample.target) for known, y in people)
        blocks = (np.array([*islice(vectors, BLOCK)]) for _ in range(0, len(sample), BLOCK))
        return SumInSteps(reduce(add, (in_steps(each, self.bound).sum(axis=0) for each in blocks)))
