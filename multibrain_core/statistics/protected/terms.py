"""The noisy sums from which a clinical term joins a linear model of the other terms."""

from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat

from multibrain_core.data.observations import means, within_scanners
from multibrain_core.data.sample import MemberSample, Reads, Target
from multibrain_core.statistics.base import ALL_COLUMNS, Reach, Stage
from multibrain_core.statistics.linear.counts import OverDesign
from multibrain_core.statistics.protected.base import Protected
from multibrain_core.statistics.protected.target import CENTRINGS, Gains, code
from multibrain_core.statistics.releases import Releases, Scalars, Sizes, Vectors
from multibrain_core.study.schema import Study
from multibrain_core.values import Array, Value

FURTHEST = 2.5
"""Standard deviations at which a numeric term is cut off."""


class Residuals(Value):
    """How a person's row is made: what the other terms leave of each feature, then those terms."""

    slopes: Array
    """(terms, features)."""
    gains: Array
    directions: Array
    """The gains and directions give each column a variance of 1."""
    radius: PositiveFloat

    def rows(self, sample: MemberSample) -> tuple[Array, float]:
        """The rows around each scanner's mean and within the radius, and the sum of their gains."""
        scans = sample.observations
        left = (scans.features - scans.design @ self.slopes) * self.gains
        rows = scans.per_person(np.hstack([left, scans.design @ self.directions]))
        present, rows, gains = ~np.isnan(rows), np.nan_to_num(rows), np.ones(len(rows))
        share = means(present, sample.scanner).clip(1e-9)
        for _ in range(CENTRINGS):
            rows -= present * (means(rows, sample.scanner) / share)[sample.scanner]
            factors = self.radius / np.maximum(np.linalg.norm(rows, axis=1), self.radius)
            rows, gains = rows * factors[:, None], gains * factors
        return rows, float(gains @ np.where(gains < 0.99, 1 - 1 / rows.shape[1], 1))


class ResidualGain(OverDesign[Gains]):
    """One number for how much clipping shortens people's residuals. No clinical value enters it."""

    kind: Literal["residual-gain"] = "residual-gain"
    total = Gains
    reads = ALL_COLUMNS

    residuals: Residuals

    @classmethod
    def serves(cls, study: Study) -> bool:
        return study.protected and super().serves(study)

    def releases(self, sizes: Sizes) -> Releases:
        return {"gains": Scalars()}

    def compute(self, sample: MemberSample) -> Gains:
        return Gains(self.residuals.rows(sample)[1])


class ResidualProducts(Protected):
    """Noisy products of the clinical term with the clipped residuals, other terms and itself."""

    kind: Literal["residual-products"] = "residual-products"
    reach = Reach.EVERYONE
    stage = Stage.DESCRIBING
    reads = ALL_COLUMNS

    residuals: Residuals

    def releases(self, sizes: Sizes) -> Releases:
        numbers = sizes.outcomes * (sizes.columns + sizes.terms) + 1
        return {"sums": Vectors(numbers / sizes.columns)}

    def known(self, sample: MemberSample) -> Array:
        return self.residuals.rows(sample)[0]

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        own = code(y, target).clip(-FURTHEST, FURTHEST)
        square = own @ own - FURTHEST**2 / 2 if target.numeric else 0
        return np.append(np.outer(own, known), square)


class ScannerTotals(Protected):
    """Noisy counts of the clinical term's levels, or its noisy sum, on each of the scanners."""

    kind: Literal["scanner-totals"] = "scanner-totals"
    reach = Reach.SITE
    stage = Stage.DESCRIBING
    reads = Reads.TARGET | Reads.COVARIATES

    along: NonNegativeInt | None = None
    """If given, people are weighted by this covariate's column, standardised on their scanner."""

    def releases(self, sizes: Sizes) -> Releases:
        return {"sums": Scalars(sizes.cells * sizes.outcomes)}

    def known(self, sample: MemberSample) -> Array:
        scanners = np.eye(sample.scanner.max() + 1)[sample.scanner]
        if self.along is None:
            return scanners
        column = sample.columns[:, self.along - sample.covariates]
        return scanners * within_scanners(column, sample.scanner)[:, None]

    def contribution(self, known: Array, y: Array, target: Target) -> Array:
        return np.outer(known, code(y, target))
